"""Runs a piece of work in this process, or shares it among Ray actors that each load their own models."""

import math
import os
import sys
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, redirect_stdout
from typing import TYPE_CHECKING, Generic, Protocol, TypeVar

from mshep_rl.data.resumable import AddProgress, Results, UnitResult, in_shards
from mshep_rl.errors import ConfigError
from mshep_rl.runtime.cluster import ray_session

if TYPE_CHECKING:
    from ray import ObjectRef
    from ray.actor import ActorHandle

RESTARTS = 3
"""How often a worker is restarted. One that dies more often most likely always will, as when it runs out of memory."""
PROGRESS_INTERVAL_S = 1.0
FREEING_S = 30
"""How long the workers of the previous piece of work may take to give their GPUs back."""

_SHARDS_A_WORKER = 4
"""Each worker gets at least so many shards, and may be so many ahead of the slowest."""

Models = TypeVar("Models")
Unit = TypeVar("Unit")
Unit_co = TypeVar("Unit_co", covariant=True)

Load = Callable[[], AbstractContextManager[Models]]
"""Loads the models of a piece of work, and closes them when the block ends."""
Process = Callable[[Models, Iterable[Unit], AddProgress], Iterable[UnitResult]]
"""Yields the result of each of some consecutive units, and reports its progress."""


class Units(Protocol[Unit_co]):
    """The input of a piece of work, such as a list of problems or a `Groups`."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> Unit_co: ...


def distribute(
    load: Load[Models],
    process: Process[Models, Unit],
    units: Units[Unit],
    *,
    shard_size: int,
    workers: int = 1,
    gpus_each: int = 1,
) -> Results:
    """Returns the `results` of a `Work` that processes the units with the models that `load` gives.

    A single worker is this process, which gets all remaining units in one call. Several workers are Ray actors, which
    each call `load` once and get at most `shard_size` units at a time. Ray restarts a dead one and gives it its shard
    again, so `load` and `process` must repeat exactly. Nothing is loaded if no unit remains.
    """

    def results(first: int, advance: AddProgress) -> Generator[UnitResult, None, None]:
        indices = range(first, len(units))
        if not indices:
            return
        remaining = (units[index] for index in indices)
        if workers == 1:
            with load() as models:
                advance(0)
                yield from process(models, remaining, advance)
        else:
            fair_size = math.ceil(len(indices) / workers / _SHARDS_A_WORKER)
            shards = in_shards(remaining, min(shard_size, fair_size))
            yield from _on_ray(load, process, shards, advance, workers, gpus_each)

    return results


def _on_ray(
    load: Load[Models],
    process: Process[Models, Unit],
    shards: Iterator[list[Unit]],
    advance: AddProgress,
    workers: int,
    gpus_each: int,
) -> Iterator[UnitResult]:
    """Yields the results of each shard in order, whichever worker finishes first."""
    variables = {"TOKENIZERS_PARALLELISM": "false", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
    # Ray prints its news on standard output, where our metrics go.
    with redirect_stdout(sys.stderr), ray_session("--workers", variables, cpus=workers) as is_our_cluster:
        import ray

        worker_class = ray.remote(
            num_cpus=max(1, (os.cpu_count() or 1) // workers) if is_our_cluster else 1,
            num_gpus=_placeable_gpus(workers, gpus_each),
            scheduling_strategy="SPREAD",
            max_restarts=RESTARTS,
            max_task_retries=RESTARTS,
        )(_Worker)
        tally = ray.remote(num_cpus=0, max_restarts=-1, max_task_retries=-1)(_Tally).remote()
        idle = [worker_class.remote(load, process, tally) for _ in range(workers)]
        busy: dict[ObjectRef, ActorHandle] = {}
        pending: deque[ObjectRef] = deque()  # Results wait here for their turn.
        while True:
            while idle and len(pending) < _SHARDS_A_WORKER * workers and (shard := next(shards, None)):
                worker = idle.pop()
                pending.append(worker.work.remote(shard))
                busy[pending[-1]] = worker
            if not pending:
                return
            if pending[0] in busy:
                finished, _ = ray.wait(list(busy), timeout=PROGRESS_INTERVAL_S)
                idle += [busy.pop(task) for task in finished]
                for amount in ray.get(tally.take.remote()):
                    advance(amount)
            else:
                yield from ray.get(pending.popleft())


def _placeable_gpus(workers: int, gpus_each: int) -> int:
    """Returns the GPUs to ask for each worker. It refuses workers for which Ray would wait without end."""
    import ray

    has_gpus = bool(ray.cluster_resources().get("GPU"))
    resource = "GPU" if has_gpus else "CPU"
    each = gpus_each if has_gpus else 1
    deadline = time.monotonic()
    if ray.cluster_resources().get(resource, 0) >= workers * each:
        deadline += FREEING_S
    while (free := int(ray.available_resources().get(resource, 0))) < workers * each:
        if time.monotonic() >= deadline:
            takes = f"a {resource}" if each == 1 else f"{each} GPUs"
            raise ConfigError(f"--workers {workers} takes {takes} for each, and the Ray cluster has {free} free")
        time.sleep(PROGRESS_INTERVAL_S)
    return gpus_each if has_gpus else 0


class _Tally:
    """A Ray actor that keeps the workers' progress until the driver takes it."""

    def __init__(self) -> None:
        self._amounts: list[float] = []

    def add(self, amount: float) -> None:
        self._amounts.append(amount)

    def take(self) -> list[float]:
        amounts, self._amounts = self._amounts, []
        return amounts


class _Worker(Generic[Models, Unit]):
    """A Ray actor that keeps its models loaded until its process ends."""

    def __init__(self, load: Load[Models], process: Process[Models, Unit], tally: "ActorHandle") -> None:
        self._load = load
        self._process = process
        self._tally = tally
        self._loaded = ExitStack()
        self._models: Models | None = None

    def work(self, shard: list[Unit]) -> list[UnitResult]:
        if self._models is None:  # Loading here keeps Ray from taking a model that fails to load for a crash.
            self._models = self._loaded.enter_context(self._load())
            self._tally.add.remote(0)
        return list(self._process(self._models, shard, self._tally.add.remote))
