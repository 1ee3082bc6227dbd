"""The event loop on which environments run.

An agent's `async def` may well block. In a thread of its own it holds up no engine, and its caller can see it hang.
"""

import asyncio
import threading
from collections.abc import Coroutine, Iterator
from concurrent import futures
from contextlib import contextmanager
from typing import Any, TypeVar

from mshep_rl.agents.relay import run_on
from mshep_rl.config import user_code
from mshep_rl.runtime import time_limit

Result = TypeVar("Result")

_POLL_S = 0.5


class AgentLoop:
    """An event loop in a daemon thread, with the calls of environments that are under way on it."""

    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._calls: dict[object, tuple[time_limit.Call, str]] = {}
        """Each task's call and its place in an episode, the oldest first."""
        self.has_hung = False
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def run(self, work: Coroutine[Any, Any, Result]) -> Result:
        """Returns the coroutine's result, or raises `TimedOut` once any environment's call is overdue."""
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        while not futures.wait([future], _POLL_S).done:
            self._refuse_a_hang()
        return future.result()

    async def run_async(self, work: Coroutine[Any, Any, Result]) -> Result:
        """Does the same as `run`, for a caller on another event loop."""
        future = asyncio.create_task(run_on(self._loop, work))
        while not future.done():
            self._refuse_a_hang()
            await asyncio.wait([future], timeout=_POLL_S)
        return future.result()

    @contextmanager
    def calling(self, name: str, place: str) -> Iterator[None]:
        """Times a call of the environment `name`, and turns any error in it into one that names both and the cause."""
        task = asyncio.current_task()
        with user_code.blame(name, place), time_limit.watched(name) as call:
            self._calls[task] = call, place
            try:
                yield
            except asyncio.CancelledError as error:  # Nothing of ours cancels, and a caller would take it for no error.
                raise RuntimeError("it was cancelled") from error
            finally:
                del self._calls[task]

    def _refuse_a_hang(self) -> None:
        calls = self._calls.copy()
        if not calls:
            return
        call, place = next(iter(calls.values()))
        if not call.is_overdue:
            return
        # A call that blocks the loop makes the earlier ones overdue first, so it takes the blame.
        running = calls.get(asyncio.current_task(self._loop))
        if running and running[0].seconds > _POLL_S:
            call, place = running
        self.has_hung = True
        for abandoned, _ in calls.values():
            time_limit.forget(abandoned)
        with user_code.blame(call.name, place):
            raise call.timed_out()


_current: AgentLoop | None = None


def agent_loop() -> AgentLoop:
    """Returns this process's loop. One on which a call has hung is left behind."""
    global _current
    if _current is None or _current.has_hung:
        _current = AgentLoop()
    return _current
