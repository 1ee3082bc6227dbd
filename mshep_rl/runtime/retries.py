"""Posts to a server that may be busy or restarting."""

import logging
from time import monotonic
from typing import Any

import httpx
from tenacity import RetryCallState, Retrying, retry_if_exception_type, wait_exponential, wait_random

from mshep_rl.runtime.credentials import redact

logger = logging.getLogger(__name__)

_BACK_OFF = wait_exponential(multiplier=0.25, max=5) + wait_random(0, 0.1)


class ServerUnavailable(Exception):
    """Its text is the last failure."""


class ServerTooSlow(ServerUnavailable):
    """The server took the last request, but did not answer it in time."""


def post_with_retries(
    http: httpx.Client, url: str, body: Any, patience_s: float, away: tuple[int, ...] | range
) -> httpx.Response:
    """Tries again, with back-off, after a failed connection, a 429 or a status in `away`. Honours Retry-After."""
    failures: list[float] = []

    def attempt() -> httpx.Response:
        response = http.post(url, json=body)
        return response.raise_for_status() if response.status_code == 429 or response.status_code in away else response

    def too_long(state: RetryCallState) -> bool:
        """Counted from the first failure, since one time-out alone may take longer."""
        failures.append(monotonic())
        if state.attempt_number == 2:  # One failure may be no more than a stale connection.
            logger.warning("%s is busy or does not answer. Retrying for up to %g s.", redact(url), patience_s)
        return failures[-1] - failures[0] >= patience_s

    def wait(state: RetryCallState) -> float:
        error = state.outcome.exception() if state.outcome else None
        asked = error.response.headers.get("Retry-After", "") if isinstance(error, httpx.HTTPStatusError) else ""
        return max(_BACK_OFF(state), min(float(asked), patience_s) if asked.isdecimal() else 0)

    try:
        return Retrying(retry=retry_if_exception_type(httpx.HTTPError), wait=wait, stop=too_long, reraise=True)(attempt)
    except httpx.HTTPStatusError as error:
        raise ServerUnavailable(f"status {error.response.status_code}") from None
    except httpx.ReadTimeout as error:
        raise ServerTooSlow(repr(error)) from None
    except httpx.HTTPError as error:
        raise ServerUnavailable(repr(error)) from None
