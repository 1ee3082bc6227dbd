"""Shares work among Ray actors, one generator each."""

import os
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import redirect_stdout
from typing import Any, TypeVar

from mshep_rl.errors import ConfigError
from mshep_rl.runtime.cluster import ray_session

RESTARTS = 3
"""Of each worker. One that dies more often would most likely do so for ever, as when it runs out of memory."""
PROGRESS_INTERVAL_S = 1.0
FREEING_S = 30
"""How long the workers of the step before may take to give their GPUs back."""

Shard = TypeVar("Shard")
Result = TypeVar("Result")


def on_workers(
    count: int,
    start: Callable[[], Callable[..., Iterable[Result]]],
    shards: Iterable[Shard],
    advance: Callable[[float], None] | None = None,
    gpus: int = 1,
) -> Iterator[Result]:
    """The results of each shard, in order. Each worker calls `start` once, for the function that works on a shard.

    Ray starts a dead worker again and gives it the shard that it had, so `start` and the work must repeat exactly.
    Given `advance`, that function gets an `advance` too, whose amounts are passed on while it works.
    On a cluster with GPUs, each worker gets `gpus` of them.
    """
    variables = {"TOKENIZERS_PARALLELISM": "false", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
    # Ray prints its news on standard output, where our figures go.
    with redirect_stdout(sys.stderr), ray_session("--workers", variables, cpus=count) as ours:
        import ray

        threads = max(1, (os.cpu_count() or 1) // count) if ours else 1
        options = {"num_cpus": threads, "num_gpus": _gpus_each(count, gpus), "scheduling_strategy": "SPREAD"}
        actor = ray.remote(max_restarts=RESTARTS, max_task_retries=RESTARTS, **options)(_Worker)
        tally = ray.remote(num_cpus=0, max_restarts=-1, max_task_retries=-1)(_Tally).remote() if advance else None
        idle, busy = [actor.remote(start, tally) for _ in range(count)], dict[Any, Any]()
        pending: deque[Any] = deque()
        waiting = iter(shards)
        while True:
            # Results wait here for their turn, so the quick workers may be only so far ahead of a slow one.
            while idle and len(pending) < 4 * count and (shard := next(waiting, None)) is not None:
                worker = idle.pop()
                pending.append(worker.work.remote(shard))
                busy[pending[-1]] = worker
            if not pending:
                return
            if pending[0] in busy:
                finished, _ = ray.wait(list(busy), timeout=PROGRESS_INTERVAL_S)
                idle += map(busy.pop, finished)
                if advance and tally:
                    advance(ray.get(tally.take.remote()))
            else:
                yield from ray.get(pending.popleft())


def _gpus_each(count: int, gpus: int) -> int:
    """Refuses workers that could not be placed, for whom Ray would wait without end."""
    import ray

    resource, each = ("GPU", gpus) if ray.cluster_resources().get("GPU") else ("CPU", 1)
    deadline = time.monotonic() + (FREEING_S if ray.cluster_resources().get(resource, 0) >= count * each else 0)
    while (free := int(ray.available_resources().get(resource, 0))) < count * each:
        if time.monotonic() >= deadline:
            takes = f"a {resource}" if each == 1 else f"{each} GPUs"
            raise ConfigError(f"--workers {count} takes {takes} for each, and the Ray cluster has {free} free")
        time.sleep(PROGRESS_INTERVAL_S)
    return each if resource == "GPU" else 0


class _Tally:
    """A Ray actor that adds up the workers' progress until the driver takes it."""

    _amount = 0.0

    def add(self, amount: float) -> None:
        self._amount += amount

    def take(self) -> float:
        amount, self._amount = self._amount, 0.0
        return amount


class _Worker:
    def __init__(self, start: Callable[[], Callable[..., Iterable[Any]]], tally: Any) -> None:
        self._start, self._tally = start, tally
        self._work: Callable[..., Iterable[Any]] | None = None

    def work(self, shard: Any) -> list[Any]:
        self._work = self._work or self._start()  # Here, so that a model that fails to load is not taken for a crash.
        return list(self._work(shard, advance=self._tally.add.remote) if self._tally else self._work(shard))
