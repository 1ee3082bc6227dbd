"""Labels solutions into a file: written as they come, resumable, and on any number of workers."""

import logging
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

from mshep_rl import lab, user_code
from mshep_rl.data import iter_solutions
from mshep_rl.data.by_problem import AddProgress, ProblemResult, write_by_problem
from mshep_rl.data.groups import Groups
from mshep_rl.errors import ConfigError, DataError
from mshep_rl.generation import Generator
from mshep_rl.generation.generators import Generators
from mshep_rl.generation.interface import BATCHES_A_ROUND
from mshep_rl.grading import warn_of_timeouts
from mshep_rl.labeling.balance import warn_if_lopsided
from mshep_rl.labeling.bound import bound, warn_of_short_completions
from mshep_rl.labeling.ledger import Ledger
from mshep_rl.labeling.methods import label_problems
from mshep_rl.labeling.problem import paper_completions
from mshep_rl.labeling.settings import MONTE_CARLO, Label
from mshep_rl.models import load_tokenizer
from mshep_rl.records import Solution
from mshep_rl.tasks import Task

logger = logging.getLogger(__name__)

DRY_RUN_PROBLEMS = 16


def label_to_file(
    completer: Generators, solutions: Iterable[Solution], settings: Label, seed: int, out: Path
) -> dict[str, Any]:
    """Returns the ledger of the whole file, earlier runs' work included."""
    completer, task = _only_if_needed(completer, settings), completer.task
    identity = settings.model_dump(mode="json", exclude={"batch_size", "engine", "completer"})
    identity |= completer.identity() | {"seed": seed}
    if user_code.is_function_name(settings.method):
        identity["method"] = user_code.digest(settings.method)
    work = partial(_label, task, settings, seed)
    run = partial(completer.run, work, shard_size=BATCHES_A_ROUND * settings.batch_size)
    with closing(Groups(solutions, Solution, settings.problems)) as groups:
        _warn_before_the_cost(completer, _spread(groups), settings)
        sizes = [sum(len(solution.steps) for solution in group) for group in groups.starting_at(0)]
        ledger = Ledger(**write_by_problem(out, identity, groups, run, "steps", sizes))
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


def estimate_labelling(
    completer: Generators, solutions: Iterable[Solution], settings: Label, seed: int
) -> dict[str, Any]:
    """Labels a few problems from all over the input, writes nothing, and scales their cost up by the steps."""
    with closing(Groups(solutions, Solution, settings.problems)) as groups:
        total = Ledger(problems=len(groups))
        for group in groups.starting_at(0):
            total.solutions += len(group)
            total.steps += sum(len(solution.steps) for solution in group)
            total.paper_completions += paper_completions(group, settings.n)
        sample = _spread(groups)
    _warn_before_the_cost(completer, sample, settings)
    generators = _only_if_needed(completer, settings).load()
    try:
        started = time.monotonic()
        results = _label(completer.task, settings, seed, generators, sample, None)
        part = sum((Ledger(**counts) for _, counts in results), Ledger())
        part.seconds = (time.monotonic() - started) / completer.workers
    finally:
        for generator in generators:
            generator.close()
    warn_of_losses(part, settings)
    if settings.method == MONTE_CARLO:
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
        _warn_before_the_cost(completer, _spread(groups), settings)
        return bound(groups.starting_at(0), completer.task.for_tokenizer(tokenizer), tokenizer, settings)


def _spread(groups: Groups[Solution]) -> list[list[Solution]]:
    """Returns a few problems from all over the input."""
    count = min(DRY_RUN_PROBLEMS, len(groups))
    return [groups[k * len(groups) // count] for k in range(count)]


def _tokenizer(completer: Generators) -> Any:
    return load_tokenizer(completer.engine.tokenizer or completer.models[0])


def _warn_before_the_cost(completer: Generators, sample: list[list[Solution]], settings: Label) -> None:
    """A server's model may have no tokenizer here, unless the engine or a chat template needs one."""
    engine = completer.engine
    if settings.method == MONTE_CARLO and (not engine.url or engine.tokenizer or completer.task.chat):
        solutions = [row for group in sample for row in group]
        with suppress(ConfigError):  # Loading the completer will say what is wrong with it.
            warn_of_short_completions(solutions, _tokenizer(completer), settings.max_new_tokens)


def _only_if_needed(completer: Generators, settings: Label) -> Generators:
    return completer if settings.needs_completer else replace(completer, models=[])


def _label(
    task: Task,
    settings: Label,
    seed: int,
    generators: Sequence[Generator],
    groups: Iterable[list[Solution]],
    advance: AddProgress,
) -> Iterator[ProblemResult]:
    completer = generators[0] if generators else None
    for rows, ledger in label_problems(completer, groups, settings, seed, advance, task):
        yield rows, vars(ledger)


def warn_of_losses(ledger: Ledger, settings: Label) -> None:
    warn_of_timeouts(ledger.grader_timeouts, ledger.completions + ledger.solutions)
    if ledger.too_long_solutions:
        logger.warning(
            "%d of %d solutions have a prefix that, with max_new_tokens=%d, passes the completer's context. "
            "They get `too_long` and no labels.",
            *(ledger.too_long_solutions, ledger.solutions, settings.max_new_tokens),
        )
    if 10 * ledger.cut_off_completions > ledger.completions:
        logger.warning(
            "%d of %d completions hit max_new_tokens=%d. They count as misses, so good steps may be labelled bad.",
            *(ledger.cut_off_completions, ledger.completions, settings.max_new_tokens),
        )
