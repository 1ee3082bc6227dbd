"""Loads the models that a labelling's settings name, and labels with them in this process."""

import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from mshep_rl.errors import ConfigError
from mshep_rl.generation import Engine, Generator, load_generator
from mshep_rl.generation.engine import Generators
from mshep_rl.labeling.interface import Advance, LabelledProblem, Method, Models, Problems
from mshep_rl.labeling.ledger import Ledger
from mshep_rl.labeling.settings import Label
from mshep_rl.records import Solution, by_problem
from mshep_rl.tasks import Task


@dataclass(frozen=True)
class Labeller:
    """The method in use, with all its models loaded."""

    method: Method
    models: Models

    def label(self, problems: Problems, seed: int = 0, advance: Advance = None) -> Iterator[LabelledProblem]:
        """Yields each problem's labelled solutions and their ledger, in order."""
        return self.method.label(problems, self.models, seed, advance)

    def label_all(
        self, solutions: Iterable[Solution], seed: int = 0, advance: Advance = None
    ) -> tuple[list[Solution], Ledger]:
        """Returns all the labelled solutions, grouped by problem, and their ledger."""
        started = time.monotonic()
        results = list(self.label(by_problem(solutions), seed, advance))
        ledger = sum((result.ledger for result in results), Ledger(seconds=time.monotonic() - started))
        return [solution for result in results for solution in result.solutions], ledger


def label_solutions(
    completer: Generator | None, solutions: Iterable[Solution], settings: Label, seed: int = 0, advance: Advance = None
) -> tuple[list[Solution], Ledger]:
    """Labels with a completer that is loaded already, or with none, and without the checks and warnings of a run."""
    if (settings.needs_completer and not completer) or settings.own_generators:
        raise ConfigError(f"the method {settings.method} needs a model")
    models = Models(completer.task if completer else Task(), completer)
    return Labeller(_loaded_method(settings), models).label_all(solutions, seed, advance)


@contextmanager
def load_labeller(completer: Generators, settings: Label) -> Iterator[Labeller]:
    """Loads all that the methods in use need, and closes it when the block ends.

    `completer` names the model that completes prefixes. It also stands in for a method's own generator that has none.
    """
    require_a_model(completer, settings)
    method = _loaded_method(settings)  # This comes first, since vLLM takes what is left of a GPU.
    engines = {name: own.engine or completer.engine for name, own in settings.own_generators.items()}
    all_engines = [*engines.values(), completer.engine] if settings.needs_completer else engines.values()
    local_count = sum(not engine.url for engine in all_engines)

    with ExitStack() as stack:

        def load(model: str | Path, task: Task, engine: Engine) -> Generator:
            if local_count > 1:
                engine = engine.with_gpu_share(0.9 / local_count)
            return stack.enter_context(closing(load_generator(model, task, engine)))

        loaded = load(completer.models[0], completer.task, completer.engine) if settings.needs_completer else None
        own_generators = {
            name: load(own.model or completer.models[0], own.task, engines[name])
            for name, own in settings.own_generators.items()
        }
        yield Labeller(method, Models(loaded.task if loaded else completer.task, loaded, own_generators))


def require_a_model(completer: Generators, settings: Label) -> None:
    """Refuses a labelling that needs the completer's model and is given none."""
    if settings.needs_model and not completer.models:
        raise ConfigError(f"the method {settings.method} needs a model")


def _loaded_method(settings: Label) -> Method:
    method = settings.create_method()
    for own in (method, *method.parts):
        own.load()
    return method
