"""The models that a labelling method works with."""

from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from mshep_rl.config import user_code
from mshep_rl.data.digests import model_digest
from mshep_rl.errors import ConfigError
from mshep_rl.generation import Engine, Generator, load_generator
from mshep_rl.generation.generators import Generators, from_anywhere
from mshep_rl.labeling.nli import NliModel
from mshep_rl.labeling.settings import Label, Labeling
from mshep_rl.tasks import Task


@dataclass
class Models:
    task: Task
    completer: Generator | None = None
    judge: Generator | None = None
    nli: NliModel | None = None

    def close(self) -> None:
        for generator in filter(None, (self.completer, self.judge)):
            generator.close()
        self.nli = None


def load_models(model: str | Path | None, task: Task, engine: Engine, labeling: Labeling) -> Models:
    """`model` is the completer, and the judge too unless the settings name another."""
    if labeling.needs_model and not model:
        raise ConfigError(f"the method {labeling.method} needs a model")
    judging = labeling.judge
    judges_engine = judging.engine or engine
    if labeling.needs_completer and "judge" in labeling.methods and not (engine.url or judges_engine.url):
        engine, judges_engine = engine.with_gpu_share(0.45), judges_engine.with_gpu_share(0.45)
    with ExitStack() as on_failure:
        models = on_failure.enter_context(closing(Models(task)))
        if "nli" in labeling.methods:
            models.nli = NliModel(labeling.nli_model)
        if model and labeling.needs_completer:
            models.completer = load_generator(model, task, engine)
            models.task = models.completer.task
        if "judge" in labeling.methods:
            models.judge = load_generator(judging.model or str(model), judging.task, judges_engine)
        on_failure.pop_all()
    return models


@dataclass(frozen=True)
class Labellers(Generators):
    """Loads all that a method needs, here or on each worker. `models` names the completer, if one is needed."""

    settings: Label = field(default_factory=Label)

    @classmethod
    def of(cls, completer: Generators, settings: Label) -> "Labellers":
        models = completer.models if settings.needs_model else []
        return cls(models, completer.task, completer.engine, completer.workers, settings)

    def identity(self) -> dict[str, Any]:
        settings = self.settings
        own = {key: value for key, value in to_jsonable_python(settings.identity).items() if key != "completer"}
        if settings.method in settings.functions:
            own["method"] = user_code.digest(settings.method)
        elif settings.functions or settings.other_models:
            own["uses"] = [
                *map(user_code.digest, settings.functions),
                *map(model_digest, settings.other_models.values()),
            ]
        return own | super().identity()

    def load(self) -> list[Any]:
        return [load_models(self.models[0] if self.models else None, self.task, self.engine, self.settings)]

    def for_workers(self) -> Generators:
        settings, judge = self.settings, self.settings.judge
        judge = judge.model_copy(update={"model": judge.model and from_anywhere(judge.model)})
        settings = settings.model_copy(update={"judge": judge, "nli_model": from_anywhere(settings.nli_model)})
        return replace(self, models=super().for_workers().models, settings=settings)
