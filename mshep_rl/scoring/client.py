"""Asks a reward server for scores. What it cannot get is an error, never a 0."""

from collections.abc import Sequence
from typing import Any

import httpx
from tenacity import AsyncRetrying, retry_if_exception_type, stop_after_attempt, wait_exponential

from mshep_rl.errors import ConfigError, RewardError
from mshep_rl.scoring.card import Kind
from mshep_rl.steps import StepRule

TIMEOUT_S = 180
ATTEMPTS = 7
"""With waits that double from half a second, a server may be away for half a minute."""


class RewardClient:
    def __init__(self, url: str, attempts: int = ATTEMPTS) -> None:
        self._url, self._attempts = url.rstrip("/"), attempts
        self._http = httpx.AsyncClient(
            # A whole rollout batch arrives at once, and waits its turn here, where no time-out runs.
            timeout=httpx.Timeout(TIMEOUT_S, pool=None),
            limits=httpx.Limits(max_connections=8),
            trust_env=False,  # A proxy in the environment must not be sent our loopback traffic.
        )

    async def step_scores(self, problem: str, steps: Sequence[str]) -> list[float]:
        scores = await self._score(problem, steps, "step_scores")
        if not isinstance(scores, list) or len(scores) != len(steps):
            raise RewardError(f"{self._url} gave the scores {scores} for {len(steps)} steps")
        return [self._probability(score) for score in scores]

    async def outcome_score(self, problem: str, steps: Sequence[str]) -> float:
        return self._probability(await self._score(problem, steps, "scores"))

    async def _score(self, problem: str, steps: Sequence[str], key: str) -> Any:
        retrying = AsyncRetrying(
            retry=retry_if_exception_type(httpx.TransportError),
            wait=wait_exponential(multiplier=0.5),
            stop=stop_after_attempt(self._attempts),
            reraise=True,
        )
        body = {"items": [{"problem": problem, "steps": list(steps)}]}
        try:
            response: httpx.Response = await retrying(self._http.post, f"{self._url}/score", json=body)
        except httpx.TransportError as error:
            raise RewardError(f"{self._url} did not answer in {self._attempts} tries ({error!r})") from None
        try:
            (value,) = response.raise_for_status().json()[key]
        except (httpx.HTTPStatusError, ValueError, KeyError, TypeError):
            raise RewardError(f"{self._url} gave no `{key}`: {response.status_code} {response.text[:300]}") from None
        return value

    def _probability(self, score: Any) -> float:
        if not isinstance(score, int | float) or not 0 <= score <= 1:
            raise RewardError(f"{self._url} gave the score {score}, which is not a probability")
        return float(score)


def check_server(url: str, kind: Kind, step_rule: StepRule) -> None:
    """Refuses a server that is down, of the other kind, or trained on other steps than it will be sent."""
    try:
        health = httpx.get(f"{url.rstrip('/')}/health", timeout=10, trust_env=False).raise_for_status().json()
        served_kind, served_rule = health["kind"], health["step_rule"]
    except (httpx.HTTPError, httpx.InvalidURL, ValueError, KeyError, TypeError) as error:
        raise ConfigError(f"{url} is not the URL of a running `mshep serve` ({error})") from None
    if served_kind != kind:
        raise ConfigError(f"{url} serves a model of the kind {served_kind}, where {kind} is needed")
    if served_rule != step_rule:
        raise ConfigError(f"{url} was trained on the step rule {served_rule}, but the task's is {step_rule}")
