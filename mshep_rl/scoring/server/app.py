"""The reward server: its routes, with their limits and its socket."""

import asyncio
import base64
import hmac
import ipaddress
import logging
import resource
import socket
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Annotated, TypeVar

import uvicorn
from fastapi import FastAPI, HTTPException, Request
from fastapi.responses import JSONResponse, Response
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from pydantic import BaseModel, Field, ValidationError
from starlette.requests import ClientDisconnect

from mshep_rl.errors import ConfigError, DataError, MshepError
from mshep_rl.runtime import time_limit
from mshep_rl.runtime.processes import address_family
from mshep_rl.scoring import stock
from mshep_rl.scoring.client import CONTENT_HEADER, TOKEN_VARIABLE, TOO_LONG_HEADER, Health
from mshep_rl.scoring.scorer import Item, LoadedScorer, TooLong
from mshep_rl.scoring.server.scheduler import QUEUE_ITEMS, Scheduler, Scores
from mshep_rl.shaping.pooling import solution_score

logger = logging.getLogger(__name__)

MAX_ITEMS_PER_REQUEST = 4096
MAX_QUERY_CHARACTERS = 500_000
BODY_BYTES = 32 * 2**20
"""The largest body of one request."""
HELD_BYTES = 512 * 2**20
"""The most bytes in the bodies of all the requests that have not been answered yet."""
STALL_S = 20.0
"""The longest pause in an upload."""
UPLOAD_S = 300.0
"""The longest that a whole upload may take."""
BACKLOG = 65_535
FINISH_S = 60
"""How long the server goes on with what it has accepted, after the signal."""
_MAX_OPEN_FILES = 2**20

_Result = TypeVar("_Result")
_Text = Annotated[str, Field(max_length=MAX_QUERY_CHARACTERS)]
_OneText = Annotated[list[_Text], Field(min_length=1, max_length=1, fail_fast=True)]


class _ScoreItem(BaseModel):
    problem: str
    steps: list[str] = Field(fail_fast=True)


class _ScoreRequest(BaseModel):
    items: list[_ScoreItem] = Field(max_length=MAX_ITEMS_PER_REQUEST, fail_fast=True)


class _RewardRequest(BaseModel):
    """What OpenRLHF posts to its `--reward.remote_url`, for one sample. The query is the prompt and the response."""

    query: _OneText
    prompts: _OneText


class RewardServer:
    """A server for one scorer. A request passes the gate, and then waits in the scheduler for a replica.

    Args:
        replicas: Copies of the scorer, which share the work.
        prompt: The prompt in which /get_reward finds the problem, if not the scorer's own.
        token: The token that clients must send, if any.
        queue: The number of solutions that may wait. Past it, the answer is 503.
        split: The function with which /get_reward cuts a response into steps, if not by the scorer's own step rule.
    """

    def __init__(
        self,
        replicas: Sequence[LoadedScorer],
        prompt: str | None = None,
        token: str | None = None,
        queue: int = QUEUE_ITEMS,
        split: Callable[[str], list[str]] | None = None,
    ) -> None:
        self._replicas = replicas
        self._card = replicas[0].card.model_copy(update={"prompt": prompt} if prompt else {})
        self._content = replicas[0].content()
        self._queue = queue
        self._split = split
        self._gate = _Gate(token)
        self._scheduler = Scheduler(replicas)
        self._has_shown_a_problem = False

        self._registry = registry = CollectorRegistry()
        self._requests = Counter("mshep_requests", "Requests to score, by status", ["status"], registry=registry)
        self._solutions = Counter("mshep_solutions", "Solutions scored", registry=registry)
        self._times = Histogram("mshep_score_seconds", "Time to score a request, its wait included", registry=registry)
        queued = Gauge("mshep_queued_solutions", "Accepted, not yet answered", registry=registry)
        queued.set_function(lambda: self._scheduler.queued)
        batches = Gauge("mshep_batches", "Forward passes", registry=registry)
        batches.set_function(lambda: sum(replica.batches for replica in replicas))

        self.app = FastAPI(title="mshep serve", openapi_url=None)
        self.app.add_route("/score", partial(self._respond, self._score), ["POST"])
        self.app.add_route("/get_reward", partial(self._respond, self._get_reward), ["POST"])
        self.app.add_api_route("/sleep", self._sleep, methods=["POST"])
        self.app.add_api_route("/wake_up", self._wake_up, methods=["POST"])
        self.app.add_api_route("/health", self._health, response_model=None)
        self.app.add_api_route("/metrics", self._metrics)

    def run(self, listener: socket.socket) -> None:
        """Serves until SIGTERM or Ctrl-C, and then answers the requests that it has accepted."""
        closing = self._gate.closing

        class Server(uvicorn.Server):
            async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
                closing.set()
                await super().shutdown(sockets)

        settings = uvicorn.Config(
            self.app, log_level="warning", backlog=BACKLOG, timeout_keep_alive=75, timeout_graceful_shutdown=FINISH_S
        )
        with suppress(KeyboardInterrupt):  # uvicorn passes the signal on once it has answered them.
            Server(settings).run([listener])

    async def _respond(self, handle: Callable[[bytes], Awaitable[object]], request: Request) -> Response:
        """Passes a request through the gate to its handler, and turns a failure into a status."""
        try:
            async with self._gate.body(request) as body:
                # Once the body is read, the only message left is that the client has gone.
                reply = await _unless_interrupted(handle(body), request.receive())
                if reply is None:
                    raise ClientDisconnect
                response = JSONResponse(reply.result(), headers={CONTENT_HEADER: self._content})
        except (HTTPException, ValidationError, MshepError, ClientDisconnect) as error:
            response = _error_response(error)
        self._requests.labels(response.status_code).inc()
        return response

    async def _score(self, body: bytes) -> dict[str, object]:
        request = _ScoreRequest.model_validate_json(body)
        scores = await self._score_items([(item.problem, item.steps) for item in request.items])
        return {"step_scores": scores} if self._card.kind == "prm" else {"scores": [row[0] for row in scores]}

    async def _get_reward(self, body: bytes) -> dict[str, object]:
        """Returns one reward for a response, which is all that OpenRLHF takes: the pooled step scores, or the ORM's."""
        request = _RewardRequest.model_validate_json(body)
        stock.say_one_reward_at_the_end()
        response = stock.response_in(request.query[0], request.prompts[0])
        problem = self._card.problem_in(request.prompts[0])
        if problem is None or stock.is_templated(problem):
            raise DataError(
                f"prompts: the problem cannot be found in one that is not of the form {self._card.prompt!r}: "
                "give yours to `mshep serve --prompt`"
            )
        if not self._has_shown_a_problem:
            self._has_shown_a_problem = True
            logger.info("The first problem reads %r. If a template is left in that, give it to --prompt.", problem)
        # A task's step rule may be the user's function, which must not block the event loop.
        steps = await asyncio.to_thread(self._split, response) if self._split else self._card.split(response)
        (scores,) = await self._score_items([(problem, steps)])
        reward = solution_score(scores, self._card.pooling)
        return {"rewards": reward, "scores": reward, "extra_logs": {}}

    def _sleep(self, request: Request) -> None:
        """Moves the weights to host memory. FastAPI runs this in a thread, and any request to score wakes them."""
        self._gate.check_token(request)
        for replica in self._scheduler.replicas:
            replica.sleep()

    def _wake_up(self, request: Request) -> None:
        self._gate.check_token(request)
        try:
            for replica in self._scheduler.replicas:
                replica.wake_up()
        except MshepError as error:
            raise HTTPException(500, str(error)) from None

    async def _health(self) -> dict[str, object]:
        call = time_limit.stalled()
        health = Health(
            status="stalled" if call else "ok",
            content=self._content,
            context_length=self._replicas[0].context_length,
            replicas=len(self._replicas),
            asleep=all(replica.asleep for replica in self._replicas),
        )
        if call:
            health["waiting_for"] = {"function": call.name, "seconds": round(call.seconds)}
        return {**health, **self._card.model_dump(exclude={"weights"})}

    async def _metrics(self, request: Request) -> Response:
        self._gate.check_token(request)
        return Response(generate_latest(self._registry), media_type=CONTENT_TYPE_LATEST)

    async def _score_items(self, items: list[Item]) -> Scores:
        queued = self._scheduler.queued
        if queued and queued + len(items) > self._queue:  # An empty queue takes a request of any size.
            raise _queue_is_full(f"it takes {self._queue} solutions")
        started = time.monotonic()
        scores = await self._scheduler.score(items)
        self._times.observe(time.monotonic() - started)
        self._solutions.inc(len(items))
        return scores


class _Gate:
    """The checks before a body is parsed: the token, size, time and memory. One that fails raises `HTTPException`."""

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
                    raise _queue_is_full(f"it holds {HELD_BYTES:,} bytes")
            yield b"".join(chunks)
        finally:
            self._held_bytes -= size

    async def _in_time(self, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        """Yields an upload's chunks, and gives up if it stalls, takes too long, or the server is closing."""
        deadline = time.monotonic() + UPLOAD_S
        while True:
            patience = min(STALL_S, deadline - time.monotonic())
            arrived = await _unless_interrupted(anext(chunks, None), self.closing.wait(), patience)
            if arrived is None and self.closing.is_set():
                raise HTTPException(503, "the server is shutting down", {"Connection": "close"})
            if arrived is None:
                raise HTTPException(408, "body: the upload stalled", {"Connection": "close"})
            chunk = arrived.result()
            if chunk is None:
                return
            yield chunk


def _queue_is_full(limit: str) -> HTTPException:
    return HTTPException(503, f"the queue is full: {limit}", {"Retry-After": "1"})


async def _unless_interrupted(
    work: Awaitable[_Result], interruption: Awaitable[object], timeout: float | None = None
) -> asyncio.Future[_Result] | None:
    """Returns the finished work. If the interruption or the time-out comes first, it cancels it and returns None."""
    working = asyncio.ensure_future(work)
    interrupted = asyncio.ensure_future(interruption)
    try:
        await asyncio.wait([working, interrupted], timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
        return working if working.done() else None
    finally:
        working.cancel()
        interrupted.cancel()


def _error_response(error: Exception) -> JSONResponse:
    if isinstance(error, HTTPException):
        return JSONResponse({"detail": error.detail}, error.status_code, error.headers)
    if isinstance(error, ValidationError):
        faults = error.errors(include_input=False, include_url=False)
        lines = [f"{'.'.join(map(str, fault['loc'])) or 'body'}: {fault['msg']}" for fault in faults]
        return JSONResponse({"detail": "; ".join(lines)}, 422)
    if isinstance(error, ClientDisconnect):  # No one hears this, but it is counted.
        return JSONResponse({"detail": "the client has gone"}, 499)
    if isinstance(error, TooLong):
        return JSONResponse({"detail": str(error)}, 422, {TOO_LONG_HEADER: "1"})
    return JSONResponse({"detail": str(error)}, 422 if isinstance(error, DataError) else 500)


def address_for(host: str, token: str) -> str:
    """Returns the IP address to listen on, and refuses one beyond loopback if there is no token.

    As for a socket, an empty host is every address.
    """
    try:
        found = socket.getaddrinfo(host or None, 0, address_family(host), flags=socket.AI_PASSIVE)
    except (OSError, UnicodeError) as error:
        raise ConfigError(f"--host {host} is no address, and no name of one ({error})") from None
    *_, socket_address = found[0]
    address = str(socket_address[0])
    if not token and not ipaddress.ip_address(address).is_loopback:
        raise ConfigError(
            f"--host {host} lets other machines in, so it needs a token. Set {TOKEN_VARIABLE} to a secret, "
            "such as the output of `openssl rand -hex 32`, here and for each client"
        )
    return address


def open_listener(address: str, port: int) -> socket.socket:
    """Returns a listening socket, and raises this process's limit of open files."""
    # A rollout batch arrives as thousands of connections, each of which is an open file.
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    open_files = min(hard_limit, _MAX_OPEN_FILES)
    resource.setrlimit(resource.RLIMIT_NOFILE, (open_files, open_files))
    listener = socket.create_server((address, port), family=address_family(address), backlog=BACKLOG)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Or each answer's body waits 40 ms for an ACK.
    return listener
