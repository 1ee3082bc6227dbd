"""Asks a reward server for scores. What it cannot get is an error, never a 0."""

import math
import os
import re
from collections.abc import Sequence
from typing import Any

import httpx

from mshep_rl.errors import ConfigError, RewardError
from mshep_rl.retries import ServerUnavailable, post_with_retries
from mshep_rl.scoring.card import Card, Description, Kind
from mshep_rl.scoring.scorer import Item, LoadedScorer, TooLong

TOKEN_VARIABLE = "MSHEP_TOKEN"
TOO_LONG_HEADER = "Mshep-Too-Long"
"""Marks the refusal of a solution that is past the model's context."""
TIMEOUT_S = 180
RETRY_S = 120.0
"""How long a server may be away. A longer wait also gives each request as long."""
_AWAY = (502, 503, 504)  # What a busy server, or a proxy before a restarting one, answers.


class _TooLongForTheServer(TooLong, RewardError):
    pass


def is_url(model: object) -> bool:
    return isinstance(model, str) and model.lower().startswith(("http://", "https://"))


def base_url(url: str) -> str:
    """Stock OpenRLHF's flag names a route too."""
    return re.sub(r"/(get_reward|score)$", "", url.strip().rstrip("/"))


def served_card(url: str) -> Description:
    return health(url)[0]


def health(url: str) -> tuple[Description, int | None]:
    """Returns the served scorer's description, and the most tokens that it reads."""
    try:
        with _connection(timeout=10) as http:
            reply = http.get(f"{base_url(url)}/health").raise_for_status().json()
            refused = http.post(f"{base_url(url)}/score", json={"items": []}).status_code == 401
        form = Card if "format_version" in reply else Description
        card = form.model_validate({key: reply[key] for key in form.model_fields.keys() & reply})
    except (httpx.HTTPError, httpx.InvalidURL, ValueError, KeyError, TypeError) as error:
        raise ConfigError(f"{url} is not the URL of a running `mshep serve` ({error})") from None
    if refused:
        raise ConfigError(f"{url} needs its token in {TOKEN_VARIABLE}")
    return card, reply.get("context_length")


def _connection(timeout: float) -> httpx.Client:
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    headers = {b"Authorization": f"Bearer {token}".encode()} if token else {}
    # A proxy in the environment must not be sent the cluster's own traffic.
    return httpx.Client(headers=headers, timeout=httpx.Timeout(timeout, connect=10), trust_env=False)


class RewardClient(LoadedScorer):
    """Scores as `RewardModel` does, over HTTP. Safe from several threads."""

    def __init__(self, url: str, kind: Kind, retry_s: float = RETRY_S) -> None:
        self._url, self._kind, self._retry_s = base_url(url), kind, retry_s
        self._http = _connection(max(TIMEOUT_S, retry_s))
        self.card = Description(kind=kind)

    def score(self, items: Sequence[Item]) -> list[list[float]]:
        """For each item: a score a step from a PRM, or one score from an ORM."""
        response = self._post({"items": [{"problem": problem, "steps": list(steps)} for problem, steps in items]})
        key = "step_scores" if self._kind == "prm" else "scores"
        try:
            rows = list(response.raise_for_status().json()[key])
        except (httpx.HTTPStatusError, ValueError, KeyError, TypeError):
            kind = _TooLongForTheServer if TOO_LONG_HEADER in response.headers else RewardError
            raise kind(f"{self._url} gave no `{key}`: {response.status_code} {response.text[:300]}") from None
        if len(rows) != len(items):
            raise RewardError(f"{self._url} scored {len(rows)} solutions, but was sent {len(items)}")
        if self._kind == "orm":
            return [[self._finite(score)] for score in rows]
        for row, (_, steps) in zip(rows, items, strict=True):
            if not isinstance(row, list) or len(row) != len(steps):
                raise RewardError(f"{self._url} gave the scores {row} for {len(steps)} steps")
        return [[self._finite(score) for score in row] for row in rows]

    def close(self) -> None:
        self._http.close()

    def _post(self, body: dict[str, Any]) -> httpx.Response:
        try:
            return post_with_retries(self._http, f"{self._url}/score", body, self._retry_s, _AWAY)
        except ServerUnavailable as cause:
            raise RewardError(f"the reward server {self._url} stayed down for {self._retry_s:g} s ({cause})") from None

    def _finite(self, score: Any) -> float:
        if type(score) not in (int, float) or not math.isfinite(score):
            raise RewardError(f"{self._url} gave the score {score}, not a probability or any other finite number")
        return float(score)
