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
HELD_BYTES = 512 * 2**20
"""Of all the requests that have not been answered yet."""
STALL_S = 20.0
"""The longest pause in an upload."""
UPLOAD_S = 300.0

Result = TypeVar("Result")


def busy(what: str) -> HTTPException:
    return HTTPException(503, f"the queue is full: {what}", {"Retry-After": "1"})


class Gate:
    def __init__(self, token: str | None) -> None:
        self._held, self._accepted = 0, list[bytes]()
        self.closing = asyncio.Event()
        """Set when the server is to end. It then waits for no upload."""
        if token:  # Stock OpenRLHF can send no header, but does send the password in a URL.
            self._accepted = [f"Bearer {token}".encode(), b"Basic " + base64.b64encode(f"mshep:{token}".encode())]

    def check_token(self, request: Request) -> None:
        given = request.headers.get("authorization", "").encode("latin-1")
        if self._accepted and not any(hmac.compare_digest(given, accepted) for accepted in self._accepted):
            raise HTTPException(401, "send the server's MSHEP_TOKEN as a bearer token", {"WWW-Authenticate": "Bearer"})

    @asynccontextmanager
    async def body(self, request: Request) -> AsyncIterator[bytes]:
        """The body, which counts as held until the block ends."""
        self.check_token(request)
        too_large = HTTPException(413, f"body: past the limit of {BODY_BYTES:,} bytes")
        if int(request.headers.get("content-length", 0)) > BODY_BYTES:
            raise too_large
        chunks, size = [], 0
        try:
            async for chunk in self._timely(request.stream()):
                chunks.append(chunk)
                size, self._held = size + len(chunk), self._held + len(chunk)
                if size > BODY_BYTES:
                    raise too_large
                if self._held > HELD_BYTES:
                    raise busy(f"it holds {HELD_BYTES:,} bytes")
            yield b"".join(chunks)
        finally:
            self._held -= size

    async def _timely(self, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        deadline = time.monotonic() + UPLOAD_S
        while True:
            patience = min(STALL_S, deadline - time.monotonic())
            arrived = await unless(anext(chunks, None), self.closing.wait(), patience)
            if arrived is None and self.closing.is_set():
                raise HTTPException(503, "the server is shutting down", {"Connection": "close"})
            if arrived is None:
                raise HTTPException(408, "body: the upload stalled", {"Connection": "close"})
            if (chunk := arrived.result()) is None:
                return
            yield chunk


async def unless(
    work: Awaitable[Result], interruption: Awaitable[object], timeout: float | None = None
) -> "asyncio.Future[Result] | None":
    """Returns the finished work. If the interruption or the time-out comes first, it is cancelled, and gives None."""
    working, interrupted = asyncio.ensure_future(work), asyncio.ensure_future(interruption)
    try:
        await asyncio.wait([working, interrupted], timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
        return working if working.done() else None
    finally:
        working.cancel()
        interrupted.cancel()
