"""Requests to a server that may be busy or restarting."""

import logging
from collections.abc import Container
from http import HTTPStatus
from time import monotonic

import httpx
from tenacity import RetryCallState, Retrying, retry_if_exception_type, wait_exponential, wait_random

from mshep_rl.runtime.credentials import redact

logger = logging.getLogger(__name__)

_BACK_OFF = wait_exponential(multiplier=0.25, max=5) + wait_random(0, 0.1)


class ServerUnavailable(Exception):
    """The server did not answer in the time for retries. The message is the last failure."""


class ServerTooSlow(ServerUnavailable):
    """The server took the last request, but did not answer it in time."""


def post_with_retries(
    http: httpx.Client, url: str, body: object, patience_s: float, away: Container[int]
) -> httpx.Response:
    """Posts `body` as JSON, and tries again after a failed connection, a 429 or a status in `away`.

    It backs off, and honours Retry-After. `patience_s` counts from the first failure, since one time-out alone may
    take longer.
    """
    failed_at: list[float] = []

    def attempt() -> httpx.Response:
        response = http.post(url, json=body)
        if response.status_code == HTTPStatus.TOO_MANY_REQUESTS or response.status_code in away:
            response.raise_for_status()
        return response

    def should_stop(state: RetryCallState) -> bool:
        failed_at.append(monotonic())
        if state.attempt_number == 2:  # One failure may be no more than a stale connection.
            logger.warning("%s is busy or does not answer. Retrying for up to %g s.", redact(url), patience_s)
        return failed_at[-1] - failed_at[0] >= patience_s

    def seconds_to_wait(state: RetryCallState) -> float:
        error = state.outcome.exception() if state.outcome else None
        header = error.response.headers.get("Retry-After", "") if isinstance(error, httpx.HTTPStatusError) else ""
        asked = float(header) if header.isdecimal() else 0
        return max(_BACK_OFF(state), min(asked, patience_s))

    retrying = Retrying(
        retry=retry_if_exception_type(httpx.HTTPError), wait=seconds_to_wait, stop=should_stop, reraise=True
    )
    try:
        return retrying(attempt)
    except httpx.HTTPStatusError as error:
        raise ServerUnavailable(f"status {error.response.status_code}") from None
    except httpx.ReadTimeout as error:
        raise ServerTooSlow(repr(error)) from None
    except httpx.HTTPError as error:
        raise ServerUnavailable(repr(error)) from None
