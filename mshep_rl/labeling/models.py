"""The models that a labelling method works with."""

from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from mshep_rl.errors import ConfigError
from mshep_rl.generation import Engine, Generator, load_generator
from mshep_rl.labeling.nli import NliModel
from mshep_rl.labeling.settings import Labeling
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
