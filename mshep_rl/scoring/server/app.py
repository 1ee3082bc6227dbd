"""The reward server's routes."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Annotated, Any

from fastapi import FastAPI, HTTPException, Request
from fastapi.responses import JSONResponse, Response
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from pydantic import BaseModel, Field, ValidationError
from starlette.requests import ClientDisconnect

from mshep_rl.errors import DataError, MshepError
from mshep_rl.runtime import time_limit
from mshep_rl.scoring import stock
from mshep_rl.scoring.client import CONTENT_HEADER, TOO_LONG_HEADER
from mshep_rl.scoring.server.gate import Gate, busy, unless
from mshep_rl.scoring.server.scheduler import Scheduler, Scores
from mshep_rl.scoring.scorer import Item, LoadedScorer, TooLong
from mshep_rl.shaping.pooling import solution_score

logger = logging.getLogger(__name__)

ITEMS_A_REQUEST = 4096
STOCK_CHARACTERS = 500_000
QUEUE_ITEMS = 32_768
"""Stock OpenRLHF sends a whole rollout batch at once and soon gives up, so this is above 1,024 prompts × 16 samples."""


class ScoreItem(BaseModel):
    problem: str
    steps: list[str] = Field(fail_fast=True)


class ScoreRequest(BaseModel):
    items: list[ScoreItem] = Field(max_length=ITEMS_A_REQUEST, fail_fast=True)


_OneText = Annotated[
    list[Annotated[str, Field(max_length=STOCK_CHARACTERS)]], Field(min_length=1, max_length=1, fail_fast=True)
]


class StockRequest(BaseModel):
    """What stock OpenRLHF posts to `--reward.remote_url`, for one sample. The query is prompt and response."""

    query: _OneText
    prompts: _OneText


def create_app(
    replicas: Sequence[LoadedScorer],
    prompt: str | None = None,
    token: str | None = None,
    queue: int = QUEUE_ITEMS,
    split: Callable[[str], list[str]] | None = None,
) -> FastAPI:
    """For stock OpenRLHF's requests, `prompt` and `split` replace the model's own prompt and step rule."""
    card = replicas[0].card.model_copy(update={"prompt": prompt} if prompt else {})
    content = replicas[0].content()
    scheduler, gate, registry = Scheduler(replicas), Gate(token), CollectorRegistry()
    requests = Counter("mshep_requests", "Requests to score, by status", ["status"], registry=registry)
    solutions = Counter("mshep_solutions", "Solutions scored", registry=registry)
    seconds = Histogram("mshep_score_seconds", "Time to score a request, its wait included", registry=registry)
    Gauge("mshep_queued_solutions", "Accepted, not yet answered", registry=registry).set_function(
        lambda: scheduler.items
    )
    Gauge("mshep_batches", "Forward passes", registry=registry).set_function(
        lambda: sum(getattr(replica, "batches", 0) for replica in replicas)
    )
    app, stock_requests = FastAPI(title="mshep serve", openapi_url=None), 0
    app.state.gate = gate

    async def run(items: list[Item]) -> Scores:
        if scheduler.items and scheduler.items + len(items) > queue:
            raise busy(f"it takes {queue} solutions")
        started, scores = time.monotonic(), await scheduler.score(items)
        seconds.observe(time.monotonic() - started)
        solutions.inc(len(items))
        return scores

    async def score(body: bytes) -> dict[str, Any]:
        scores = await run([(item.problem, item.steps) for item in ScoreRequest.model_validate_json(body).items])
        return {"step_scores": scores} if card.kind == "prm" else {"scores": [row[0] for row in scores]}

    async def get_reward(body: bytes) -> dict[str, Any]:
        """One reward a response, which is all that stock OpenRLHF can take: the lowest step score, or the ORM's."""
        nonlocal stock_requests
        request = StockRequest.model_validate_json(body)
        stock.say_one_reward_at_the_end()
        response = stock.response_in(request.query[0], request.prompts[0])
        if (problem := card.problem_in(request.prompts[0])) is None or stock.is_templated(problem):
            raise DataError(
                f"prompts: the problem cannot be found in one that is not of the form {card.prompt!r}: "
                "give yours to `mshep serve --prompt`"
            )
        if (stock_requests := stock_requests + 1) == 1:
            logger.info("The first problem reads %r. If a template is left in that, give it to --prompt.", problem)
        # A task's step rule may be the user's function, which must not block the event loop.
        steps = await asyncio.to_thread(split, response) if split else card.split(response)
        reward = solution_score((await run([(problem, steps)]))[0], card.pooling)
        return {"rewards": reward, "scores": reward, "extra_logs": {}}

    def route(handle: Callable[[bytes], Awaitable[dict[str, Any]]]) -> Callable[[Request], Awaitable[Response]]:
        async def respond(request: Request) -> Response:
            try:
                async with gate.body(request) as body:
                    # Once the body is read, the only message left is that the client has gone.
                    if (answered := await unless(handle(body), request.receive())) is None:
                        raise ClientDisconnect
                    response = JSONResponse(answered.result(), headers={CONTENT_HEADER: content})
            except (HTTPException, ValidationError, MshepError, ClientDisconnect) as error:
                response = _refusal(error)
            requests.labels(response.status_code).inc()
            return response

        return respond

    app.add_route("/score", route(score), ["POST"])
    app.add_route("/get_reward", route(get_reward), ["POST"])

    @app.get("/health")
    async def health() -> dict[str, Any]:
        state = {
            "status": "ok",
            "content": content,
            "context_length": getattr(replicas[0], "context_length", None),
            "replicas": len(replicas),
        }
        if call := time_limit.stalled():
            state |= {"status": "stalled", "waiting_for": {"function": call.name, "seconds": round(call.seconds)}}
        return state | card.model_dump(exclude={"weights"})

    @app.get("/metrics")
    async def metrics(request: Request) -> Response:
        gate.check_token(request)
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    return app


def _refusal(error: Exception) -> JSONResponse:
    if isinstance(error, HTTPException):
        return JSONResponse({"detail": error.detail}, error.status_code, error.headers)
    if isinstance(error, ValidationError):
        faults = error.errors(include_input=False, include_url=False)
        detail = "; ".join(f"{'.'.join(map(str, fault['loc'])) or 'body'}: {fault['msg']}" for fault in faults)
        return JSONResponse({"detail": detail}, 422)
    if isinstance(error, ClientDisconnect):  # No one hears this, but it is counted.
        return JSONResponse({"detail": "the client has gone"}, 499)
    if isinstance(error, TooLong):
        return JSONResponse({"detail": str(error)}, 422, {TOO_LONG_HEADER: "1"})
    return JSONResponse({"detail": str(error)}, 422 if isinstance(error, DataError) else 500)
