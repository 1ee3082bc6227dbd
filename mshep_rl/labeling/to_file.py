"""Labels solutions into a file: written as they come, resumable, and on any number of workers."""

import logging
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from mshep_rl import lab
from mshep_rl.config import earlier_defaults, flatten
from mshep_rl.config.upgrade import upgrade
from mshep_rl.data import iter_problems, iter_solutions
from mshep_rl.data.appending import saved_settings
from mshep_rl.data.by_problem import AddProgress, ProblemResult, write_by_problem
from mshep_rl.data.groups import Groups
from mshep_rl.errors import ConfigError, DataError
from mshep_rl.generation.generators import Generators
from mshep_rl.generation.interface import BATCHES_A_ROUND
from mshep_rl.labeling.balance import warn_if_lopsided
from mshep_rl.labeling.bound import bound, check_room
from mshep_rl.labeling.ledger import Ledger
from mshep_rl.labeling.losses import warn_of_losses, warn_of_settings
from mshep_rl.labeling.methods import label_problems
from mshep_rl.labeling.models import Labellers, Models
from mshep_rl.labeling.problem import paper_completions
from mshep_rl.labeling.references import with_worked_solutions
from mshep_rl.labeling.settings import MONTE_CARLO, Label
from mshep_rl.models import load_tokenizer
from mshep_rl.records import Solution

logger = logging.getLogger(__name__)

DRY_RUN_PROBLEMS = 16


def label_to_file(
    completer: Generators, solutions: Iterable[Solution], settings: Label, seed: int, out: Path
) -> dict[str, Any]:
    """Returns the ledger of the whole file, earlier runs' work included."""
    begun_with = saved_settings(out)
    if begun_with:
        settings = _with_the_defaults_of(begun_with, settings)
    labellers, task = Labellers.of(completer, settings), completer.task
    run = partial(labellers.run, partial(_label, settings, seed), shard_size=BATCHES_A_ROUND * settings.batch_size)
    with closing(Groups(with_references(solutions, settings), Solution, settings.problems)) as groups:
        check_before_the_cost(completer, _spread(groups), settings, refuse=not begun_with)
        sizes = [sum(len(solution.steps) for solution in group) for group in groups.starting_at(0)]
        ledger = Ledger(**write_by_problem(out, labellers.identity() | {"seed": seed}, groups, run, "steps", sizes))
    warn_of_losses(ledger, settings)

    def written() -> Iterable[Solution]:
        return iter_solutions(out) if out.stat().st_size else ()

    warn_if_lopsided(written(), lambda solution: solution.labels or [], "step labels", task)
    agreement = None
    if task.oracle:
        try:
            agreement = lab.oracle_agreement(written(), task.oracle)
        except DataError:
            logger.warning("The labels are not compared with the task's oracle, which does not know these problems.")
    return ledger.report() | {"oracle_agreement": agreement}


def _with_the_defaults_of(begun_with: dict[str, Any], settings: Label) -> Label:
    """Returns the settings under the defaults of an earlier release, if the file was begun under those."""
    keys = {"strategy", "share", "adaptive"}
    given = settings.model_dump(include=keys, exclude_unset=True)
    earlier = Label.model_validate(earlier_defaults.filled_in_labeling(given))
    expected = flatten({key: value for key, value in earlier.identity.items() if key in keys})
    if expected.items() <= upgrade(begun_with, expected).items():
        return settings.model_copy(update={key: getattr(earlier, key) for key in keys})
    return settings


def estimate_labelling(
    completer: Generators, solutions: Iterable[Solution], settings: Label, seed: int
) -> dict[str, Any]:
    """Labels a few problems from all over the input, writes nothing, and scales their cost up by the steps."""
    with closing(Groups(with_references(solutions, settings), Solution, settings.problems)) as groups:
        total = Ledger(problems=len(groups))
        for group in groups.starting_at(0):
            total.solutions += len(group)
            total.steps += sum(len(solution.steps) for solution in group)
            total.paper_completions += paper_completions(group, settings.n)
        sample = _spread(groups)
    check_before_the_cost(completer, sample, settings)
    with closing(Labellers.of(completer, settings).load()[0]) as models:
        started = time.monotonic()
        part = sum((ledger for _, ledger in label_problems(models, sample, settings, seed)), Ledger())
        part.seconds = (time.monotonic() - started) / completer.workers
    warn_of_losses(part, settings)
    if settings.methods[0] == MONTE_CARLO:
        scale = total.paper_completions / max(part.paper_completions, 1)
    else:
        scale = total.steps / max(part.steps, 1)
    known = {key: value for key, value in asdict(total).items() if value}
    scaled = {key: round(value * scale) for key, value in asdict(part).items()}
    return {"estimated_from_problems": len(sample)} | Ledger(**scaled | known).report()


def bound_labelling(completer: Generators, solutions: Iterable[Solution], settings: Label) -> dict[str, Any]:
    """Returns the most that each strategy can cost. It loads the completer's tokenizer, and no weights."""
    if settings.method != MONTE_CARLO:
        raise ConfigError(f"--bound is for Monte-Carlo labels, not for method={settings.method}")
    tokenizer = _tokenizer(completer)
    with closing(Groups(solutions, Solution, settings.problems)) as groups:
        check_before_the_cost(completer, _spread(groups), settings, refuse=False)
        return bound(groups.starting_at(0), completer.task.for_tokenizer(tokenizer), tokenizer, settings)


def _spread(groups: Groups[Solution]) -> list[list[Solution]]:
    """Returns a few problems from all over the input."""
    count = min(DRY_RUN_PROBLEMS, len(groups))
    return [groups[k * len(groups) // count] for k in range(count)]


def _tokenizer(completer: Generators) -> Any:
    return load_tokenizer(completer.engine.tokenizer or completer.models[0])


def check_before_the_cost(
    completer: Generators, sample: Sequence[Sequence[Solution]], settings: Label, refuse: bool = True
) -> None:
    """Warns of settings that have no effect, and checks that the completions of these problems will have room.

    A server's model may have no tokenizer here, unless the engine or a chat template needs one.
    """
    warn_of_settings(settings)
    engine = completer.engine
    if MONTE_CARLO not in settings.methods or (engine.url and not (engine.tokenizer or completer.task.chat)):
        return
    try:
        tokenizer = _tokenizer(completer)
    except ConfigError:  # Loading the completer will say what is wrong with it.
        return
    check_room([row for group in sample for row in group], tokenizer, settings, refuse)


def with_references(solutions: Iterable[Solution], settings: Label) -> Iterable[Solution]:
    if settings.references and settings.needs_references:
        return with_worked_solutions(solutions, iter_problems(settings.references))
    return solutions


def _label(
    settings: Label, seed: int, loaded: Sequence[Models], groups: Iterable[list[Solution]], advance: AddProgress
) -> Iterator[ProblemResult]:
    for rows, ledger in label_problems(loaded[0], groups, settings, seed, advance):
        yield rows, vars(ledger)
