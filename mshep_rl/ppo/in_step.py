"""Holds an engine's rollouts together, so that they are scored in the same batches in every run.

Otherwise they would go on in the order in which threads happen to grade them, and scores would differ by rounding.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from itertools import count


class InStep:
    def __init__(self) -> None:
        self._numbers = count()
        self._active: set[int] = set()
        self._waiting: dict[int, asyncio.Future[None]] = {}

    @contextmanager
    def member(self) -> Iterator[Callable[[], Awaitable[None]]]:
        """Yields a function that waits until every member has called it or has left. They go on in order of entry."""
        self._active.add(number := next(self._numbers))

        def wait() -> Awaitable[None]:
            self._waiting[number] = turn = asyncio.get_running_loop().create_future()
            asyncio.get_running_loop().call_soon(self._release_if_all_wait)
            return turn

        try:
            yield wait
        finally:
            self._active.discard(number)
            self._waiting.pop(number, None)
            self._release_if_all_wait()

    def _release_if_all_wait(self) -> None:
        if self._active <= self._waiting.keys():
            for number in sorted(self._waiting):
                if not (turn := self._waiting.pop(number)).done():
                    turn.set_result(None)
