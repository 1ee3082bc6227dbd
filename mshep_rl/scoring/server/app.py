"""The reward server's routes: POST /score, POST /get_reward, GET /health and GET /metrics."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Annotated, TypedDict

from fastapi import FastAPI, HTTPException, Request
from fastapi.responses import JSONResponse, Response
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from pydantic import BaseModel, Field, ValidationError
from starlette.requests import ClientDisconnect

from mshep_rl.errors import DataError, MshepError
from mshep_rl.runtime import time_limit
from mshep_rl.scoring import stock
from mshep_rl.scoring.client import CONTENT_HEADER, TOO_LONG_HEADER, Health, StalledCall
from mshep_rl.scoring.scorer import Item, LoadedScorer, TooLong
from mshep_rl.scoring.server.gate import Gate, queue_is_full, unless_interrupted
from mshep_rl.scoring.server.scheduler import Scheduler, Scores
from mshep_rl.shaping.pooling import solution_score

logger = logging.getLogger(__name__)

MAX_ITEMS_PER_REQUEST = 4096
MAX_QUERY_CHARACTERS = 500_000
QUEUE_ITEMS = 32_768
"""The solutions that may wait. OpenRLHF sends a whole rollout batch at once, such as 1,024 × 16, and soon gives up."""


class ScoreItem(BaseModel):
    problem: str
    steps: list[str] = Field(fail_fast=True)


class ScoreRequest(BaseModel):
    """The body of a request to /score."""

    items: list[ScoreItem] = Field(max_length=MAX_ITEMS_PER_REQUEST, fail_fast=True)


class ScoreReply(TypedDict, total=False):
    """The answer of /score. A PRM gives `step_scores`, and an ORM gives `scores`."""

    step_scores: list[list[float]]
    scores: list[float]


_Text = Annotated[str, Field(max_length=MAX_QUERY_CHARACTERS)]
_OneText = Annotated[list[_Text], Field(min_length=1, max_length=1, fail_fast=True)]


class RewardRequest(BaseModel):
    """What OpenRLHF posts to its `--reward.remote_url`, for one sample. The query is the prompt and the response."""

    query: _OneText
    prompts: _OneText


class RewardReply(TypedDict):
    """The answer of /get_reward, in the form that OpenRLHF reads."""

    rewards: float
    scores: float
    extra_logs: dict[str, float]


def create_app(
    replicas: Sequence[LoadedScorer],
    prompt: str | None = None,
    token: str | None = None,
    queue: int = QUEUE_ITEMS,
    split: Callable[[str], list[str]] | None = None,
) -> FastAPI:
    """Returns the app that serves a scorer.

    Args:
        replicas: Copies of one scorer, which share the work.
        prompt: The prompt in which /get_reward finds the problem, if not the scorer's own.
        token: The token that clients must send, if any.
        queue: The number of solutions that may wait. Past it, the answer is 503.
        split: The function with which /get_reward cuts a response into steps, if not by the scorer's own step rule.
    """
    routes = _Routes(replicas, prompt=prompt, token=token, queue=queue, split=split)
    app = FastAPI(title="mshep serve", openapi_url=None)
    app.state.gate = routes.gate
    app.add_route("/score", partial(routes.respond, routes.score), ["POST"])
    app.add_route("/get_reward", partial(routes.respond, routes.get_reward), ["POST"])
    app.add_api_route("/health", routes.health, response_model=None)
    app.add_api_route("/metrics", routes.metrics)
    return app


class _Routes:
    """The handlers of the routes, with the state that they share."""

    def __init__(
        self,
        replicas: Sequence[LoadedScorer],
        prompt: str | None,
        token: str | None,
        queue: int,
        split: Callable[[str], list[str]] | None,
    ) -> None:
        self._replicas = replicas
        self._card = replicas[0].card.model_copy(update={"prompt": prompt} if prompt else {})
        self._content = replicas[0].content()
        self._queue = queue
        self._split = split
        self._scheduler = Scheduler(replicas)
        self._metrics = _Metrics(self._scheduler, replicas)
        self._has_shown_a_problem = False
        self.gate = Gate(token)

    async def respond(self, handle: Callable[[bytes], Awaitable[object]], request: Request) -> Response:
        """Passes a request through the gate to its handler, and turns a failure into a status."""
        try:
            async with self.gate.body(request) as body:
                # Once the body is read, the only message left is that the client has gone.
                reply = await unless_interrupted(handle(body), request.receive())
                if reply is None:
                    raise ClientDisconnect
                response = JSONResponse(reply.result(), headers={CONTENT_HEADER: self._content})
        except (HTTPException, ValidationError, MshepError, ClientDisconnect) as error:
            response = _error_response(error)
        self._metrics.requests.labels(response.status_code).inc()
        return response

    async def score(self, body: bytes) -> ScoreReply:
        request = ScoreRequest.model_validate_json(body)
        scores = await self._score_items([(item.problem, item.steps) for item in request.items])
        if self._card.kind == "prm":
            return ScoreReply(step_scores=scores)
        return ScoreReply(scores=[row[0] for row in scores])

    async def get_reward(self, body: bytes) -> RewardReply:
        """Returns one reward for a response, which is all that OpenRLHF takes: the pooled step scores, or the ORM's."""
        request = RewardRequest.model_validate_json(body)
        stock.say_one_reward_at_the_end()
        response = stock.response_in(request.query[0], request.prompts[0])
        problem = self._problem_in(request.prompts[0])
        if self._split:  # A task's step rule may be the user's function, which must not block the event loop.
            steps = await asyncio.to_thread(self._split, response)
        else:
            steps = self._card.split(response)
        (scores,) = await self._score_items([(problem, steps)])
        reward = solution_score(scores, self._card.pooling)
        return RewardReply(rewards=reward, scores=reward, extra_logs={})

    async def health(self) -> dict[str, object]:
        health = Health(
            status="ok",
            content=self._content,
            context_length=getattr(self._replicas[0], "context_length", None),
            replicas=len(self._replicas),
        )
        call = time_limit.stalled()
        if call:
            health["status"] = "stalled"
            health["waiting_for"] = StalledCall(function=call.name, seconds=round(call.seconds))
        return {**health, **self._card.model_dump(exclude={"weights"})}

    async def metrics(self, request: Request) -> Response:
        self.gate.check_token(request)
        return Response(generate_latest(self._metrics.registry), media_type=CONTENT_TYPE_LATEST)

    async def _score_items(self, items: list[Item]) -> Scores:
        queued = self._scheduler.queued
        if queued and queued + len(items) > self._queue:  # An empty queue takes a request of any size.
            raise queue_is_full(f"it takes {self._queue} solutions")
        started = time.monotonic()
        scores = await self._scheduler.score(items)
        self._metrics.seconds.observe(time.monotonic() - started)
        self._metrics.solutions.inc(len(items))
        return scores

    def _problem_in(self, prompt: str) -> str:
        problem = self._card.problem_in(prompt)
        if problem is None or stock.is_templated(problem):
            raise DataError(
                f"prompts: the problem cannot be found in one that is not of the form {self._card.prompt!r}: "
                "give yours to `mshep serve --prompt`"
            )
        if not self._has_shown_a_problem:
            self._has_shown_a_problem = True
            logger.info("The first problem reads %r. If a template is left in that, give it to --prompt.", problem)
        return problem


class _Metrics:
    """What /metrics reports to Prometheus."""

    def __init__(self, scheduler: Scheduler, replicas: Sequence[LoadedScorer]) -> None:
        self.registry = registry = CollectorRegistry()
        self.requests = Counter("mshep_requests", "Requests to score, by status", ["status"], registry=registry)
        self.solutions = Counter("mshep_solutions", "Solutions scored", registry=registry)
        self.seconds = Histogram("mshep_score_seconds", "Time to score a request, its wait included", registry=registry)
        queued = Gauge("mshep_queued_solutions", "Accepted, not yet answered", registry=registry)
        queued.set_function(lambda: scheduler.queued)
        batches = Gauge("mshep_batches", "Forward passes", registry=registry)
        batches.set_function(lambda: sum(getattr(replica, "batches", 0) for replica in replicas))


def _error_response(error: Exception) -> JSONResponse:
    if isinstance(error, HTTPException):
        return JSONResponse({"detail": error.detail}, error.status_code, error.headers)
    if isinstance(error, ValidationError):
        return JSONResponse({"detail": _wrong_fields(error)}, 422)
    if isinstance(error, ClientDisconnect):  # No one hears this, but it is counted.
        return JSONResponse({"detail": "the client has gone"}, 499)
    if isinstance(error, TooLong):
        return JSONResponse({"detail": str(error)}, 422, {TOO_LONG_HEADER: "1"})
    return JSONResponse({"detail": str(error)}, 422 if isinstance(error, DataError) else 500)


def _wrong_fields(error: ValidationError) -> str:
    lines = []
    for detail in error.errors(include_input=False, include_url=False):
        field = ".".join(map(str, detail["loc"])) or "body"
        lines.append(f"{field}: {detail['msg']}")
    return "; ".join(lines)
