"""The models that a piece of work generates with, in this process or on Ray workers."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from mshep_rl.config import user_code
from mshep_rl.data.by_problem import AddProgress, ProblemResult
from mshep_rl.data.digests import model_digest
from mshep_rl.errors import ConfigError
from mshep_rl.generation.engine import Engine, load_generator
from mshep_rl.generation.interface import Generator
from mshep_rl.generation.workers import on_workers
from mshep_rl.tasks import Task

Rows = TypeVar("Rows")
Work = Callable[..., Iterator[ProblemResult]]
"""It takes the loaded models, each problem's rows, and `advance`, to which it reports its progress."""


@dataclass(frozen=True)
class Generators:
    models: Sequence[str | Path]
    task: Task
    engine: Engine = field(default_factory=Engine)
    workers: int = 1

    def identity(self) -> dict[str, Any]:
        """Returns what the rows depend on. A run may go on with other workers, or at a server's new address."""
        task = self.task.rules | {key: user_code.digest(name) for key, name in self.task.functions.items()}
        return {"model": list(map(model_digest, self.models)), "task": task, "engine": self.engine.precision}

    def load(self) -> list[Generator]:
        engine = self.engine
        if len(self.models) > 1:
            engine = engine.with_gpu_share(0.9 / len(self.models))
        return [load_generator(model, self.task, engine) for model in self.models]

    def run(
        self, work: Work, problems: Iterator[list[Any]], count: int, advance: AddProgress, shard_size: int
    ) -> Iterator[ProblemResult]:
        """Yields the result of `work` for each of the `count` problems, in order."""
        if self.workers == 1:
            return run_sharded(self.load, work, problems, count, advance)
        if self.engine.url:
            raise ConfigError("a server needs no workers: raise engine.concurrency instead")
        load = self.for_workers().load
        return run_sharded(load, work, problems, count, advance, self.workers, shard_size, self.engine.gpus)

    def for_workers(self) -> "Generators":
        """Returns a copy that finds its models from any working folder."""
        return replace(self, models=list(map(from_anywhere, self.models)))


def from_anywhere(model: str | Path) -> str:
    return str(Path(model).resolve() if Path(model).is_dir() else model)


def run_sharded(
    load: Callable[[], Sequence[Any]],
    work: Work,
    problems: Iterator[list[Any]],
    count: int,
    advance: AddProgress,
    workers: int = 1,
    shard_size: int = 1,
    gpus_each: int = 1,
) -> Iterator[ProblemResult]:
    """Yields the result of `work` for each problem, in order. Each worker calls `load` once, for its models."""
    if not count:
        return
    if workers == 1:
        with ExitStack() as stack:
            yield from work([stack.enter_context(closing(model)) for model in load()], problems, advance=advance)
        return
    shards = in_shards(problems, min(shard_size, math.ceil(count / workers / 4)))
    yield from on_workers(workers, lambda: partial(work, load()), shards, advance, gpus_each)


def in_shards(problems: Iterator[Rows], size: int) -> Iterator[list[Rows]]:
    while shard := list(islice(problems, size)):
        yield shard
