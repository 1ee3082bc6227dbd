"""Asks a reward server for scores. What it cannot get is an error, never a 0.

Gathers the single solutions that an event loop's tasks want scored into few requests, over a model's replicas.
"""

import asyncio
import math
import os
import re
import ssl
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import httpx

from mshep_rl.errors import ConfigError, RewardError
from mshep_rl.runtime import time_limit
from mshep_rl.runtime.retries import ServerUnavailable, post_with_retries
from mshep_rl.scoring.card import Card, Description, Kind
from mshep_rl.scoring.scorer import Item, LoadedScorer, Scorer, TooLong

TOKEN_VARIABLE = "MSHEP_TOKEN"
TOO_LONG_HEADER = "Mshep-Too-Long"
"""Marks the refusal of a solution that is past the model's context."""
CONTENT_HEADER = "Mshep-Content"
"""Holds the digest of the scorer that gave the scores, which /health has as `content`."""
TIMEOUT_S = 180
"""How long a request may take, beyond the time limit of a served function."""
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


def token_in_the_environment() -> str:
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    if not (token.isascii() and token.isprintable()):  # httpx's own error would quote it.
        raise ConfigError(f"{TOKEN_VARIABLE} may hold only printable ASCII characters")
    return token


def health(url: str) -> dict[str, Any]:
    """Returns what the server says of itself. That needs no token."""
    with _expecting_a_server(url), _connection(url, timeout=10) as http:
        return dict(http.get(f"{_without_login(url)}/health").raise_for_status().json())


def served_content(url: str) -> str:
    """Returns the digest of the scorer that is served at the URL now."""
    if not (content := health(url).get("content")):
        raise ConfigError(f"{url} does not say which scorer it serves: start it with this release's `mshep serve`")
    return str(content)


def served_card(url: str) -> Description:
    """Returns the served scorer's description, and refuses a server whose token we lack."""
    reply = health(url)
    with _expecting_a_server(url), _connection(url, timeout=10) as http:
        refused = http.post(f"{_without_login(url)}/score", json={"items": []}).status_code == 401
        form = Card if "format_version" in reply else Description
        card = form.model_validate({key: reply[key] for key in form.model_fields.keys() & reply})
    if refused:
        raise ConfigError(f"{url} needs its token in {TOKEN_VARIABLE}")
    return card


@contextmanager
def _expecting_a_server(url: str) -> Iterator[None]:
    try:
        yield
    except ConfigError:
        raise
    except (httpx.HTTPError, httpx.InvalidURL, ValueError, KeyError, TypeError) as error:
        raise ConfigError(f"{url} is not the URL of a running `mshep serve` ({error})") from None


def _without_login(url: str) -> str:
    """httpx logs each request's URL, so the login is given to the connection alone."""
    return str(httpx.URL(base_url(url)).copy_with(userinfo=b""))


def _connection(url: str, timeout: float) -> httpx.Client:
    """A login in the URL is sent in place of the token in the environment."""
    parts, token = httpx.URL(base_url(url)), token_in_the_environment()
    login = (parts.username, parts.password) if parts.userinfo else None
    if parts.username == "mshep":
        login, token = None, parts.password
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    # A proxy in the environment must not be sent the cluster's own traffic.
    return httpx.Client(
        auth=login, headers=headers, timeout=httpx.Timeout(timeout, connect=10), trust_env=False, verify=_certificates()
    )


@cache
def _certificates() -> ssl.SSLContext:
    """Loading them takes longer than a request to /health, of which a recipe makes many."""
    return httpx.create_ssl_context(trust_env=False)


class RewardClient(LoadedScorer):
    """Scores as `RewardModel` does, over HTTP. Safe from several threads."""

    def __init__(self, url: str, kind: Kind, retry_s: float = RETRY_S) -> None:
        self._given_url, self._url, self._kind, self._retry_s = url, _without_login(url), kind, retry_s
        self._http = _connection(url, max(TIMEOUT_S + time_limit.limit(), retry_s))
        self._content: str | None = None
        self.card = Description(kind=kind)

    def content(self) -> str:
        """Returns the served scorer's digest. From then on, or from the first answer, no other scorer is accepted."""
        self._content = self._content or served_content(self._given_url)
        return self._content

    def score(self, items: Sequence[Item]) -> list[list[float]]:
        """For each item: a score a step from a PRM, or one score from an ORM."""
        response = self._post({"items": [{"problem": problem, "steps": list(steps)} for problem, steps in items]})
        key = "step_scores" if self._kind == "prm" else "scores"
        try:
            rows = list(response.raise_for_status().json()[key])
        except (httpx.HTTPStatusError, ValueError, KeyError, TypeError):
            kind = _TooLongForTheServer if TOO_LONG_HEADER in response.headers else RewardError
            raise kind(f"{self._url} gave no `{key}`: {response.status_code} {response.text[:300]}") from None
        self._content = self._content or response.headers.get(CONTENT_HEADER)
        if response.headers.get(CONTENT_HEADER) != self._content:
            raise RewardError(f"{self._url} now serves another scorer than when this work began")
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
            raise RewardError(
                f"the reward server {self._url} stayed down for {self._retry_s:g} s ({cause}){self._stall()}"
            ) from None

    def _stall(self) -> str:
        """Names the function that the server is waiting for, if there is one."""
        with suppress(ConfigError):
            if call := health(self._given_url).get("waiting_for"):
                return f". A call of {call['function']} there has taken {call['seconds']} s"
        return ""

    def _finite(self, score: Any) -> float:
        if type(score) not in (int, float) or not math.isfinite(score):
            raise RewardError(f"{self._url} gave the score {score}, not a probability or any other finite number")
        return float(score)


ITEMS_PER_REQUEST = 64


class BatchingClient:
    """Each replica has one request at a time, and the next takes whatever has come meanwhile."""

    def __init__(self, replicas: Sequence[Scorer]) -> None:
        self._idle = deque(replicas)
        self._threads = ThreadPoolExecutor(len(replicas))  # The loop's own stay free while a server is away.
        self._waiting: deque[tuple[Item, asyncio.Future[list[float]]]] = deque()
        self._senders: set[asyncio.Task[None]] = set()

    async def score(self, item: Item) -> list[float]:
        result = asyncio.get_running_loop().create_future()
        self._waiting.append((item, result))
        if self._idle:
            sender = asyncio.create_task(self._send(self._idle.popleft()))
            self._senders.add(sender)
            sender.add_done_callback(self._senders.discard)
        return await result

    async def _send(self, replica: Scorer) -> None:
        while self._waiting:
            batch = [self._waiting.popleft() for _ in range(min(ITEMS_PER_REQUEST, len(self._waiting)))]
            try:
                rows = await asyncio.wrap_future(self._threads.submit(replica.score, [item for item, _ in batch]))
            except Exception as error:  # The run ends here, so those behind must not each wait out the retries again.
                batch += self._waiting
                self._waiting.clear()
                for _, result in batch:
                    if not result.cancelled():
                        result.set_exception(error)
            else:
                for (_, result), row in zip(batch, rows, strict=True):
                    if not result.cancelled():
                        result.set_result(row)
        self._idle.append(replica)
