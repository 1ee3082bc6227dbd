"""What a request must pass before its body is parsed: the token, the limits of size and time, and room in memory."""

import asyncio
import base64
import hmac
import time
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager
from typing import TypeVar

from fastapi import HTTPException, Request

BODY_BYTES = 32 * 2**20
"""The largest body of one request."""
HELD_BYTES = 512 * 2**20
"""The most bytes in the bodies of all the requests that have not been answered yet."""
STALL_S = 20.0
"""The longest pause in an upload."""
UPLOAD_S = 300.0
"""The longest that a whole upload may take."""

Result = TypeVar("Result")


class Gate:
    """The checks on a server's requests. One that fails raises the `HTTPException` to answer with."""

    def __init__(self, token: str | None) -> None:
        self.closing = asyncio.Event()
        """An event that is set when the server is to end. It then waits for no upload."""
        self._held_bytes = 0
        self._accepted_headers: list[bytes] = []
        if token:
            bearer = f"Bearer {token}".encode()
            # OpenRLHF can send no header of ours, but does send the password in a URL.
            basic = b"Basic " + base64.b64encode(f"mshep:{token}".encode())
            self._accepted_headers = [bearer, basic]

    def check_token(self, request: Request) -> None:
        if not self._accepted_headers:
            return
        given = request.headers.get("authorization", "").encode("latin-1")
        if not any(hmac.compare_digest(given, accepted) for accepted in self._accepted_headers):
            raise HTTPException(401, "send the server's MSHEP_TOKEN as a bearer token", {"WWW-Authenticate": "Bearer"})

    @asynccontextmanager
    async def body(self, request: Request) -> AsyncIterator[bytes]:
        """Checks a request and yields its body, which counts towards `HELD_BYTES` until the block ends."""
        self.check_token(request)
        too_large = HTTPException(413, f"body: past the limit of {BODY_BYTES:,} bytes")
        if int(request.headers.get("content-length", 0)) > BODY_BYTES:
            raise too_large
        chunks = []
        size = 0
        try:
            async for chunk in self._in_time(request.stream()):
                chunks.append(chunk)
                size += len(chunk)
                self._held_bytes += len(chunk)
                if size > BODY_BYTES:
                    raise too_large
                if self._held_bytes > HELD_BYTES:
                    raise queue_is_full(f"it holds {HELD_BYTES:,} bytes")
            yield b"".join(chunks)
        finally:
            self._held_bytes -= size

    async def _in_time(self, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        """Yields an upload's chunks, and gives up if it stalls, takes too long, or the server is closing."""
        deadline = time.monotonic() + UPLOAD_S
        while True:
            patience = min(STALL_S, deadline - time.monotonic())
            arrived = await unless_interrupted(anext(chunks, None), self.closing.wait(), patience)
            if arrived is None and self.closing.is_set():
                raise HTTPException(503, "the server is shutting down", {"Connection": "close"})
            if arrived is None:
                raise HTTPException(408, "body: the upload stalled", {"Connection": "close"})
            chunk = arrived.result()
            if chunk is None:
                return
            yield chunk


def queue_is_full(limit: str) -> HTTPException:
    """Returns the answer that asks a client to try again in a second."""
    return HTTPException(503, f"the queue is full: {limit}", {"Retry-After": "1"})


async def unless_interrupted(
    work: Awaitable[Result], interruption: Awaitable[object], timeout: float | None = None
) -> asyncio.Future[Result] | None:
    """Returns the finished work. If the interruption or the time-out comes first, it cancels it and returns None."""
    working = asyncio.ensure_future(work)
    interrupted = asyncio.ensure_future(interruption)
    try:
        await asyncio.wait([working, interrupted], timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
        return working if working.done() else None
    finally:
        working.cancel()
        interrupted.cancel()
