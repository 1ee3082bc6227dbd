"""The reward server's client, and what the two say to each other. A score that cannot be had is an error, never a 0."""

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
from typing import TypedDict, cast

import httpx

from mshep_rl.errors import ConfigError, RewardError
from mshep_rl.runtime import time_limit
from mshep_rl.runtime.retries import ServerUnavailable, post_with_retries
from mshep_rl.scoring.card import Card, Description, Kind
from mshep_rl.scoring.scorer import Item, LoadedScorer, Scorer, TooLong

TOKEN_VARIABLE = "MSHEP_TOKEN"
TOO_LONG_HEADER = "Mshep-Too-Long"
"""The header that marks the refusal of a solution that is past the model's context."""
CONTENT_HEADER = "Mshep-Content"
"""The header that holds the digest of the scorer that gave the scores, which /health has as `content`."""
TIMEOUT_S = 180
"""How long a request may take, beyond the time limit of a served function."""
RETRY_S = 120.0
"""How long a server may be away. A longer wait also gives each request as long."""
ITEMS_PER_REQUEST = 64
"""The most solutions that a `BatchingClient` sends at once."""
_AWAY = (502, 503, 504)  # A busy server answers with these, and so does a proxy before one that is restarting.


class StalledCall(TypedDict):
    """A call of a user's function that a server has been waiting for."""

    function: str
    seconds: int


class Health(TypedDict, total=False):
    """The answer of /health. The fields of the scorer's description stand beside these."""

    status: str
    """`ok`, or `stalled` if there is a `waiting_for`."""
    content: str
    """The digest of the scorer. The server of an earlier release gives none."""
    context_length: int | None
    replicas: int
    asleep: bool
    """Whether its weights are waiting in host memory."""
    waiting_for: StalledCall


class _TooLongForTheServer(TooLong, RewardError):
    """The server has refused a solution that is past its model's context."""


class RewardClient(LoadedScorer):
    """A scorer that asks a reward server over HTTP. Several threads may share it."""

    def __init__(self, url: str, kind: Kind, retry_s: float = RETRY_S) -> None:
        self.card = Description(kind=kind)
        self._url_with_login = url
        self._url = _without_login(url)
        self._retry_s = retry_s
        self._http = _connection(url, timeout=max(TIMEOUT_S + time_limit.limit(), retry_s))
        self._content: str | None = None

    def score(self, items: Sequence[Item]) -> list[list[float]]:
        body = {"items": [{"problem": problem, "steps": list(steps)} for problem, steps in items]}
        response = self._post("score", body)
        key = "step_scores" if self.card.kind == "prm" else "scores"
        try:
            rows = list(response.raise_for_status().json()[key])
        except (httpx.HTTPStatusError, ValueError, KeyError, TypeError):
            error = _TooLongForTheServer if TOO_LONG_HEADER in response.headers else RewardError
            raise error(f"{self._url} gave no `{key}`: {response.status_code} {response.text[:300]}") from None
        self._content = self._content or response.headers.get(CONTENT_HEADER)
        if response.headers.get(CONTENT_HEADER) != self._content:
            raise RewardError(f"{self._url} now serves another scorer than when this work began")
        if len(rows) != len(items):
            raise RewardError(f"{self._url} scored {len(rows)} solutions, but was sent {len(items)}")
        if self.card.kind == "orm":
            return [[self._finite(score)] for score in rows]
        for row, (_, steps) in zip(rows, items, strict=True):
            if not isinstance(row, list) or len(row) != len(steps):
                raise RewardError(f"{self._url} gave the scores {row} for {len(steps)} steps")
        return [[self._finite(score) for score in row] for row in rows]

    def content(self) -> str:
        """Returns the served scorer's digest. From then on, or from the first answer, no other scorer is accepted."""
        self._content = self._content or served_content(self._url_with_login)
        return self._content

    def sleep(self) -> None:
        self._command("sleep")

    def wake_up(self) -> None:
        self._command("wake_up")

    def close(self) -> None:
        self._http.close()

    def _command(self, route: str) -> None:
        response = self._post(route, {})
        if not response.is_success:
            raise RewardError(f"{self._url}/{route} failed: {response.status_code} {response.text[:300]}")

    def _post(self, route: str, body: object) -> httpx.Response:
        try:
            return post_with_retries(self._http, f"{self._url}/{route}", body, self._retry_s, _AWAY)
        except ServerUnavailable as cause:
            message = f"the reward server {self._url} stayed down for {self._retry_s:g} s ({cause})"
        with suppress(ConfigError):
            call = health(self._url_with_login).get("waiting_for")
            if call:
                message += f". A call of {call['function']} there has taken {call['seconds']} s"
        raise RewardError(message) from None

    def _finite(self, score: object) -> float:
        if isinstance(score, bool) or not isinstance(score, int | float) or not math.isfinite(score):
            raise RewardError(f"{self._url} gave the score {score}, not a probability or any other finite number")
        return float(score)


class BatchingClient:
    """A client that gathers the single solutions of an event loop's tasks into few requests, over a model's replicas.

    Each replica has one request at a time, and its next request takes whatever has come meanwhile.
    """

    def __init__(self, replicas: Sequence[Scorer]) -> None:
        self._idle = deque(replicas)
        self._threads = ThreadPoolExecutor(len(replicas))  # The loop's own threads stay free while a server is away.
        self._waiting: deque[tuple[Item, asyncio.Future[list[float]]]] = deque()
        self._senders: set[asyncio.Task[None]] = set()  # The loop holds its tasks only weakly.

    async def score(self, item: Item) -> list[float]:
        """Returns the scores of one (problem, steps)."""
        result = asyncio.get_running_loop().create_future()
        self._waiting.append((item, result))
        if self._idle:
            sender = asyncio.create_task(self._send_all_waiting(self._idle.popleft()))
            self._senders.add(sender)
            sender.add_done_callback(self._senders.discard)
        return await result

    async def _send_all_waiting(self, replica: Scorer) -> None:
        while self._waiting:
            size = min(ITEMS_PER_REQUEST, len(self._waiting))
            batch = [self._waiting.popleft() for _ in range(size)]
            request = self._threads.submit(replica.score, [item for item, _ in batch])
            try:
                rows = await asyncio.wrap_future(request)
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


def health(url: str) -> Health:
    """Returns what the server says of itself. That needs no token."""
    with _expecting_a_server(url), _connection(url, timeout=10) as http:
        response = http.get(f"{_without_login(url)}/health").raise_for_status()
        return cast(Health, dict(response.json()))


def served_content(url: str) -> str:
    """Returns the digest of the scorer that is served at the URL now."""
    content = health(url).get("content")
    if not content:
        raise ConfigError(f"{url} does not say which scorer it serves: start it with this release's `mshep serve`")
    return content


def served_card(url: str) -> Description:
    """Returns the served scorer's description, and refuses a server whose token we lack."""
    reply = health(url)
    with _expecting_a_server(url), _connection(url, timeout=10) as http:
        probe = http.post(f"{_without_login(url)}/score", json={"items": []})
        form = Card if "format_version" in reply else Description
        card = form.model_validate({key: value for key, value in reply.items() if key in form.model_fields})
    if probe.status_code == httpx.codes.UNAUTHORIZED:
        raise ConfigError(f"{url} needs its token in {TOKEN_VARIABLE}")
    return card


@contextmanager
def _expecting_a_server(url: str) -> Iterator[None]:
    """Turns a failed request, or an answer of the wrong form, into an error that names the URL."""
    try:
        yield
    except ConfigError:
        raise
    except (httpx.HTTPError, httpx.InvalidURL, ValueError, KeyError, TypeError) as error:
        raise ConfigError(f"{url} is not the URL of a running `mshep serve` ({error})") from None


def is_url(model: object) -> bool:
    return isinstance(model, str) and model.lower().startswith(("http://", "https://"))


def base_url(url: str) -> str:
    """Returns a server's URL without the route, which OpenRLHF's `--reward.remote_url` names too."""
    return re.sub(r"/(get_reward|score)$", "", url.strip().rstrip("/"))


def token_in_the_environment() -> str:
    """Returns the token in MSHEP_TOKEN, or an empty text if there is none."""
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    if not (token.isascii() and token.isprintable()):  # httpx's own error would quote it.
        raise ConfigError(f"{TOKEN_VARIABLE} may hold only printable ASCII characters")
    return token


def _without_login(url: str) -> str:
    """Returns the base URL for requests. httpx logs each one's URL, so the login is given to the connection alone."""
    return str(httpx.URL(base_url(url)).copy_with(userinfo=b""))


def _connection(url: str, timeout: float) -> httpx.Client:
    """Returns a connection that sends the URL's login, or else the token in the environment."""
    parts = httpx.URL(base_url(url))
    token = token_in_the_environment()
    login = None
    if parts.username == "mshep":
        token = parts.password
    elif parts.userinfo:
        login = (parts.username, parts.password)
    return httpx.Client(
        auth=login,
        headers={"Authorization": f"Bearer {token}"} if token else {},
        timeout=httpx.Timeout(timeout, connect=10),
        trust_env=False,  # A proxy in the environment must not be sent the cluster's own traffic.
        verify=_certificates(),
    )


@cache
def _certificates() -> ssl.SSLContext:
    """Loads the certificates once. That takes longer than a request to /health, of which a recipe makes many."""
    return httpx.create_ssl_context(trust_env=False)
