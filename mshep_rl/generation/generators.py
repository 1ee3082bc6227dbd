"""The models that a piece of work generates with, in this process or on Ray workers."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from mshep_rl import user_code
from mshep_rl.data.by_problem import AddProgress, ProblemResult
from mshep_rl.data.digests import model_digest
from mshep_rl.errors import ConfigError
from mshep_rl.generation.engine import Engine, load_generator
from mshep_rl.generation.interface import Generator
from mshep_rl.generation.workers import on_workers
from mshep_rl.tasks import Task

Work = Callable[..., Iterator[ProblemResult]]
"""It takes the loaded generators, each problem's rows, and `advance`, to which it reports its progress."""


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
        if not count:
            return
        if self.workers == 1:
            with ExitStack() as stack:
                generators = [stack.enter_context(closing(generator)) for generator in self.load()]
                yield from work(generators, problems, advance=advance)
            return
        if self.engine.url:
            raise ConfigError("a server needs no workers: raise engine.concurrency instead")
        # A worker may have another working folder.
        placed = replace(self, models=[Path(m).resolve() if Path(m).is_dir() else m for m in self.models])
        shards = in_shards(problems, min(shard_size, math.ceil(count / self.workers / 4)))
        yield from on_workers(self.workers, lambda: partial(work, placed.load()), shards, advance)


def in_shards(problems: Iterator[list[Any]], size: int) -> Iterator[list[list[Any]]]:
    while shard := list(islice(problems, size)):
        yield shard
