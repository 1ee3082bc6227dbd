"""The models that a piece of work generates with, in this process or on Ray workers."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from mshep_rl.config import RawConfig, user_code
from mshep_rl.data.digests import model_digest
from mshep_rl.data.resumable import Results, UnitResult
from mshep_rl.errors import ConfigError
from mshep_rl.generation.engine import Engine, load_generator
from mshep_rl.generation.interface import Generator
from mshep_rl.generation.workers import Load, Models, Process, Unit, Units, distribute
from mshep_rl.tasks import Task


@dataclass(frozen=True)
class Generators:
    """Names the models that a piece of work generates with, and says how and on how many workers they run."""

    models: Sequence[str | Path]
    task: Task
    engine: Engine = field(default_factory=Engine)
    workers: int = 1

    def identity(self) -> RawConfig:
        """Returns what the rows depend on. A run may go on with other workers, or at a server's new address."""
        task = self.task.rules | {key: user_code.digest(name) for key, name in self.task.functions.items()}
        return {"model": list(map(model_digest, self.models)), "task": task, "engine": self.engine.precision}

    @contextmanager
    def loaded(self) -> Iterator[list[Generator]]:
        """Loads a generator for each model, and closes them when the block ends. Several models share the GPU."""
        engine = self.engine
        if len(self.models) > 1:
            engine = engine.with_gpu_share(0.9 / len(self.models))
        with ExitStack() as stack:
            yield [stack.enter_context(closing(load_generator(model, self.task, engine))) for model in self.models]

    def for_workers(self) -> "Generators":
        """Returns these generators as their workers must name them, since Ray's may have another working folder."""
        if self.workers == 1:
            return self
        return replace(self, models=list(map(from_anywhere, self.models)))

    def distribute(
        self, load: Load[Models], process: Process[Models, Unit], units: Units[Unit], shard_size: int
    ) -> Results:
        """Returns `workers.distribute` for these generators' workers and GPUs."""
        if self.workers > 1 and self.engine.url:
            raise ConfigError("a server needs no workers: raise engine.concurrency instead")
        return distribute(load, process, units, shard_size=shard_size, workers=self.workers, gpus_each=self.engine.gpus)

    def load(self) -> list[Any]:  # TEMPORARY
        engine = self.engine
        if len(self.models) > 1:
            engine = engine.with_gpu_share(0.9 / len(self.models))
        return [load_generator(model, self.task, engine) for model in self.models]

    def run(
        self, work: Callable[..., Any], problems: Any, count: int, advance: Any, shard_size: int
    ) -> Any:  # TEMPORARY
        own = self.for_workers()

        @contextmanager
        def load() -> Iterator[list[Any]]:
            with ExitStack() as stack:
                yield [stack.enter_context(closing(model)) for model in own.load()]

        def process(models: Any, units: Any, advance: Any) -> Any:
            return (UnitResult(*result) for result in work(models, units, advance=advance))

        return self.distribute(load, process, list(problems), shard_size)(0, advance)


def from_anywhere(model: str | Path) -> str:
    """Returns a name for the model that holds in any working folder."""
    return str(Path(model).resolve() if Path(model).is_dir() else model)


# FORWARDS
from mshep_rl.data.resumable import in_shards as in_shards  # noqa
