"""Labels solutions by the method that the settings name."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from mshep_rl import user_code
from mshep_rl.errors import ConfigError
from mshep_rl.generation import Generator
from mshep_rl.labeling.built_in import BUILT_IN
from mshep_rl.labeling.ledger import Ledger
from mshep_rl.labeling.monte_carlo import label_by_rollouts
from mshep_rl.labeling.settings import MONTE_CARLO, Labeling
from mshep_rl.records import OF_A_LABELLING, Solution, by_problem
from mshep_rl.tasks import Task

Labelled = Iterator[tuple[list[Solution], Ledger]]


def label_problems(
    completer: Generator | None,
    problems: Iterable[Sequence[Solution]],
    labeling: Labeling,
    seed: int = 0,
    advance: Callable[[float], None] | None = None,
    task: Task | None = None,
) -> Labelled:
    """Yields each problem's solutions with their labels, and what those cost, in order.

    A method that needs no completer takes the `task` in its place. `advance` is told of the steps as they are done.
    """
    if completer is None and labeling.needs_completer:
        raise ConfigError(f"the method {labeling.method} needs a model to complete prefixes")
    if completer and labeling.method == MONTE_CARLO:
        return label_by_rollouts(completer, problems, labeling, seed, advance)
    return _label_one_by_one(completer, problems, labeling, advance, completer.task if completer else task or Task())


def label_solutions(
    completer: Generator | None,
    solutions: Iterable[Solution],
    labeling: Labeling,
    seed: int = 0,
    advance: Callable[[float], None] | None = None,
    task: Task | None = None,
) -> tuple[list[Solution], Ledger]:
    """Returns all the labelled solutions, grouped by problem, and what they cost."""
    started = time.monotonic()
    results = list(label_problems(completer, by_problem(solutions), labeling, seed, advance, task))
    total = sum((ledger for _, ledger in results), Ledger(seconds=time.monotonic() - started))
    return [solution for solutions, _ in results for solution in solutions], total


def _label_one_by_one(
    completer: Generator | None,
    problems: Iterable[Sequence[Solution]],
    labeling: Labeling,
    advance: Callable[[float], None] | None,
    task: Task,
) -> Labelled:
    for solutions in problems:
        ledger = Ledger(problems=1, solutions=len(solutions), steps=sum(len(row.steps) for row in solutions))
        rows = []
        for solution in solutions:
            fields = solution.model_dump(exclude=set(OF_A_LABELLING), exclude_unset=True)
            if solution.correct is None and task.can_check(solution):
                fields["correct"] = task.check(solution, solution.text, solution.cut_off).correct
            if labeling.method in BUILT_IN:
                labels = {"labels": BUILT_IN[labeling.method](Solution(**fields), task)}
            else:
                labels = _users_labels(labeling, Solution(**fields), completer)
            rows.append(Solution(**fields, **labels))
        known = [label for row in rows for label in (row.labels or [])[:-1]]
        ledger.unsolved_problems = int(bool(known) and not any(known))
        if ledger.unsolved_problems and labeling.drop_unsolved:
            ledger.dropped_solutions, rows = len(rows), []
        if advance:
            advance(ledger.steps)
        yield rows, ledger


def _users_labels(labeling: Labeling, solution: Solution, completer: Generator | None) -> dict[str, Any]:
    """Returns the function's values as soft labels, and as hard ones that are good from a half up."""
    if not solution.steps:
        return {"labels": [], "soft_labels": []}
    function = user_code.find(labeling.method)
    options = {"completer": completer} if labeling.needs_completer else {}
    count = len(solution.steps)
    with user_code.blame(labeling.method, f"a solution to problem {solution.id} ({solution.problem[:60]!r})"):
        values = user_code.one_number_a_step(function(solution, **options), count)
        if not all(0 <= value <= 1 for value in values):
            raise ValueError(f"a label must be True, False or a number from 0 to 1, but it returned {values}")
    return {"labels": [value >= 0.5 for value in values], "soft_labels": values}
