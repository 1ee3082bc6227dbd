"""Runs a coroutine on another thread's event loop.

`asyncio.run_coroutine_threadsafe` wakes the other thread for each call, which costs more than recording a turn does.
Here, all the calls that a loop makes in one pass cross over together.
"""

import asyncio
from collections.abc import Callable, Coroutine
from functools import lru_cache, partial
from typing import Any, TypeVar

Result = TypeVar("Result")
Loop = asyncio.AbstractEventLoop


async def run_on(target: Loop, work: Coroutine[Any, Any, Result]) -> Result:
    """Returns the result of the coroutine, which runs on the target loop."""
    here = asyncio.get_running_loop()
    finished = asyncio.Event()
    tasks: list[asyncio.Task[Result]] = []

    def start() -> None:
        tasks.append(target.create_task(work))
        tasks[0].add_done_callback(lambda _: _relay(target, here).send(finished.set))

    _relay(here, target).send(start)
    await finished.wait()
    return tasks[0].result()


class _Relay:
    """The calls that are on their way from one loop to another. Only the source's thread uses it."""

    def __init__(self, source: Loop, target: Loop) -> None:
        self._source = source
        self._target = target
        self._calls: list[Callable[[], None]] = []

    def send(self, call: Callable[[], None]) -> None:
        if not self._calls:
            self._source.call_soon(self._flush)
        self._calls.append(call)

    def _flush(self) -> None:
        calls, self._calls = self._calls, []
        self._target.call_soon_threadsafe(partial(_call_each, calls))


_relay = lru_cache(maxsize=8)(_Relay)


def _call_each(calls: list[Callable[[], None]]) -> None:
    for call in calls:
        call()
