"""Runs a labelling for Python, `mshep label` and the label stage, or says what one would cost.

In each function, `completer` names the completer's model, if there is one, and the task, the engine and the workers.
"""

import logging
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TypeVar

from pydantic_core import to_jsonable_python

from mshep_rl import lab
from mshep_rl.config import Config, RawConfig, earlier_defaults, user_code
from mshep_rl.data import iter_problems, iter_solutions
from mshep_rl.data.files import model_digest
from mshep_rl.data.journal import saved_settings
from mshep_rl.data.resumable import AddProgress, Groups, UnitResult, Work, run_in_memory, run_to_file
from mshep_rl.errors import ConfigError, DataError
from mshep_rl.generation import Engine, Generator, Generators, load_generator
from mshep_rl.generation.engine import from_anywhere
from mshep_rl.generation.interface import BATCHES_A_ROUND
from mshep_rl.labeling.cost import Cost, outlines_of, tokenizer_of, total, upper_bound
from mshep_rl.labeling.interface import Advance, Method, Models
from mshep_rl.labeling.ledger import Ledger, Report, paper_completions
from mshep_rl.labeling.references import with_worked_solutions
from mshep_rl.labeling.settings import Label
from mshep_rl.labeling.strategies import STRATEGIES
from mshep_rl.labeling.warnings import warn_if_lopsided, warn_of_ledger, warn_of_settings
from mshep_rl.records import Solution, by_problem
from mshep_rl.tasks import Task

logger = logging.getLogger(__name__)

SAMPLED_PROBLEMS = 16
"""So many problems, from all over the input, are checked before any work, and are labelled in a dry run."""

Input = list[list[Solution]] | Groups[Solution]
"""The solutions to each problem, in memory or on disk."""
AnyConfig = TypeVar("AnyConfig", bound=Config)


def label_in_memory(completer: Generators, solutions: Iterable[Solution], settings: Label, seed: int) -> list[Solution]:
    """Returns the solutions that `label_to_file` would write."""
    problems = by_problem(_with_references(solutions, settings))[: settings.problems]
    _check(completer, problems, settings, refuse=True)
    labelled, totals = run_in_memory(_work(completer, problems, settings, seed))
    _warn(labelled, Ledger.from_counts(totals.counts, totals.seconds), settings, completer.task)
    return labelled


def label_to_file(
    completer: Generators, solutions: Iterable[Solution], settings: Label, seed: int, out: Path
) -> Report:
    """Writes the labelled solutions as they come, or resumes that. Returns the report of the whole file."""
    begun_with = saved_settings(out)
    if begun_with:
        settings = earlier_defaults.labeling_as_begun(settings, begun_with)
    with _on_disk(solutions, settings) as problems:
        _check(completer, problems, settings, refuse=not begun_with)
        identity = _identity(completer, settings) | {"seed": seed, "input": problems.digest}
        totals = run_to_file(_work(completer, problems, settings, seed), out, identity)
    ledger = Ledger.from_counts(totals.counts, totals.seconds)
    _warn(_written(out), ledger, settings, completer.task)
    return ledger.report() | {"oracle_agreement": _oracle_agreement(_written(out), completer.task)}


def dry_run(completer: Generators, solutions: Iterable[Solution], settings: Label, seed: int) -> Report:
    """Labels a few problems, writes nothing, and returns their report scaled up to the whole input."""
    whole = Ledger()
    with _on_disk(solutions, settings) as problems:
        _check(completer, problems, settings, refuse=True)
        sample = _sample_of(problems)
        for own in problems:
            whole += replace(Ledger.of(own), paper_completions=paper_completions(own, settings.n))
    with load_labeller(completer, settings) as labeller:
        _, part = labeller.label_all(chain(*sample), seed)
    warn_of_ledger(part, settings)

    if settings.gives_counts:  # Only the non-final steps of distinct solutions take completions.
        scale = whole.paper_completions / max(part.paper_completions, 1)
    else:
        scale = whole.steps / max(part.steps, 1)
    scaled = {name: round(count * scale) for name, count in part.counts().items()}
    known = {name: count for name, count in whole.counts().items() if count}
    estimate = Ledger.from_counts(scaled | known, round(part.seconds * scale / completer.workers))
    return {"estimated_from_problems": len(sample), **estimate.report()}


def bound_each_strategy(completer: Generators, solutions: Iterable[Solution], settings: Label) -> dict[str, Cost]:
    """Returns the most that each strategy can cost. It loads the completer's tokenizer, and no weights."""
    method = settings.create_method()
    if method.parts or not method.gives_counts:
        raise ConfigError(f"--bound is for Monte-Carlo labels, not for method={settings.method}")
    if completer.task.environment:
        raise ConfigError("max_new_tokens limits only a turn, so a rollout's tokens have no --bound: use --dry-run")
    tokenizer = tokenizer_of(completer)
    task = completer.task.for_tokenizer(tokenizer)
    variants = {name: settings.model_copy(update={"strategy": name}) for name in STRATEGIES}
    bounds = dict.fromkeys(variants, Cost())
    with _on_disk(solutions, settings) as problems:
        _check(completer, problems, settings, refuse=False)
        for own in problems:
            outlines = outlines_of(own, task, tokenizer)
            for name, variant in variants.items():
                bounds[name] = total([bounds[name], upper_bound(outlines, variant)])
    return bounds


@dataclass(frozen=True)
class Labeller:
    """A method with its models loaded. It labels without the checks and warnings of a run."""

    method: Method
    models: Models

    def label_all(
        self, solutions: Iterable[Solution], seed: int = 0, advance: Advance = None
    ) -> tuple[list[Solution], Ledger]:
        """Returns all the labelled solutions, grouped by problem, and their ledger."""
        started = time.monotonic()
        results = list(self.method.label(by_problem(solutions), self.models, seed, advance))
        ledger = sum((result.ledger for result in results), Ledger(seconds=time.monotonic() - started))
        return [solution for result in results for solution in result.solutions], ledger


@contextmanager
def load_labeller(completer: Generators, settings: Label) -> Iterator[Labeller]:
    """Loads all that the methods in use need, and closes it when the block ends."""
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


def label_solutions(
    completer: Generator | None, solutions: Iterable[Solution], settings: Label, seed: int = 0, advance: Advance = None
) -> tuple[list[Solution], Ledger]:
    """Labels as `Labeller.label_all` does, with a completer that is loaded already, or with none."""
    if (settings.needs_completer and not completer) or settings.own_generators:
        raise ConfigError(f"the method {settings.method} needs a model")
    models = Models(completer.task if completer else Task(), completer)
    return Labeller(_loaded_method(settings), models).label_all(solutions, seed, advance)


def _loaded_method(settings: Label) -> Method:
    method = settings.create_method()
    for own in (method, *method.parts):
        own.load()
    return method


def _with_references(solutions: Iterable[Solution], settings: Label) -> Iterable[Solution]:
    if settings.references and settings.needs_references:
        return with_worked_solutions(solutions, iter_problems(settings.references))
    return solutions


def _on_disk(solutions: Iterable[Solution], settings: Label) -> "closing[Groups[Solution]]":
    return closing(Groups(_with_references(solutions, settings), Solution, settings.problems))


def _sample_of(problems: Input) -> list[list[Solution]]:
    count = min(SAMPLED_PROBLEMS, len(problems))
    return [problems[k * len(problems) // count] for k in range(count)]


def _check(completer: Generators, problems: Input, settings: Label, refuse: bool) -> None:
    """Makes the checks that come before any work. Without `refuse`, as for a file that is begun, they only warn."""
    warn_of_settings(settings)
    if settings.needs_model and not completer.models:
        raise ConfigError(f"the method {settings.method} needs a model")
    sample = list(chain(*_sample_of(problems)))
    for method in settings.methods_in_use:
        if refuse:
            method.check(completer.task)
        method.check_solutions(sample, completer, refuse)


def _work(completer: Generators, problems: Input, settings: Label, seed: int) -> Work:
    """Returns the labelling as the work that the resumable loop runs, here or on workers."""

    def process(labeller: Labeller, own: Iterable[list[Solution]], advance: AddProgress) -> Iterator[UnitResult]:
        for result in labeller.method.label(own, labeller.models, seed, advance):
            yield UnitResult(result.solutions, result.ledger.counts())

    if completer.workers > 1:  # Ray's workers may have another working folder.
        for key, model in settings.own_models.items():
            settings = _with_value(settings, key, from_anywhere(model))
    load = partial(load_labeller, completer.for_workers(), settings)
    results = completer.distribute(load, process, problems, shard_size=BATCHES_A_ROUND * settings.batch_limit())
    return Work(results, "steps", sizes=[Ledger.of(solutions).steps for solutions in problems])


def _with_value(settings: AnyConfig, dotted_key: str, value: object) -> AnyConfig:
    key, _, inner_key = dotted_key.partition(".")
    if inner_key:
        value = _with_value(getattr(settings, key), inner_key, value)
    return settings.model_copy(update={key: value})


def _identity(completer: Generators, settings: Label) -> RawConfig:
    """Returns the settings, models and functions that the labels depend on, as the journal's header lists them."""
    identity = to_jsonable_python(settings.identity)
    del identity["completer"]  # The model counts by its content, below.
    if settings.method in settings.functions:
        identity["method"] = user_code.digest(settings.method)
    elif settings.functions or settings.own_models:
        functions = [user_code.digest(name) for name in settings.functions]
        identity["uses"] = functions + [model_digest(model) for model in settings.own_models.values()]
    if not settings.needs_model:
        completer = replace(completer, models=[])
    return identity | completer.identity()


def _warn(labelled: Iterable[Solution], ledger: Ledger, settings: Label, task: Task) -> None:
    warn_of_ledger(ledger, settings)
    warn_if_lopsided(labelled, lambda solution: solution.labels or [], "step labels", task)


def _written(out: Path) -> Iterable[Solution]:
    """Reads the labelled file, which is empty if every problem was left out."""
    return iter_solutions(out) if out.stat().st_size else ()


def _oracle_agreement(labelled: Iterable[Solution], task: Task) -> float | None:
    if not task.oracle:
        return None
    try:
        return lab.oracle_agreement(labelled, task.oracle)
    except DataError:
        logger.warning("The labels are not compared with the task's oracle, which does not know these problems.")
        return None
