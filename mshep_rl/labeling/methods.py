"""Labels solutions by the method that the settings name."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, tee

from mshep_rl.errors import ConfigError
from mshep_rl.generation import Generator
from mshep_rl.generation.generators import in_shards
from mshep_rl.labeling import judge
from mshep_rl.labeling.by_problem import label_fields
from mshep_rl.labeling.ledger import Ledger
from mshep_rl.labeling.models import Models
from mshep_rl.labeling.monte_carlo import label_by_rollouts
from mshep_rl.labeling.nli import NliModel
from mshep_rl.labeling.settings import MONTE_CARLO, Labeling
from mshep_rl.records import OF_A_LABELLING, Solution, by_problem
from mshep_rl.tasks import Task

Problems = Iterable[Sequence[Solution]]
Labelled = Iterator[tuple[list[Solution], Ledger]]
Advance = Callable[[float], None] | None


def label_problems(
    completer: Generator | Models | None,
    problems: Problems,
    labeling: Labeling,
    seed: int = 0,
    advance: Advance = None,
    task: Task | None = None,
) -> Labelled:
    """Yields each problem's solutions with their labels, and what those cost, in order.

    A method that needs no completer takes the `task` in its place. A lone generator is the judge as well.
    `advance` is told of the steps as they are done.
    """
    if isinstance(completer, Models):
        models = completer
    else:
        nli = NliModel(labeling.nli_model) if "nli" in labeling.methods else None
        models = Models(completer.task if completer else task or Task(), completer, completer, nli)
    if (labeling.needs_completer and not models.completer) or ("judge" in labeling.methods and not models.judge):
        raise ConfigError(f"the method {labeling.method} needs a model")
    if labeling.method == "consensus":
        return _by_consensus(models, problems, labeling, seed, advance)
    if labeling.method == MONTE_CARLO and models.completer:
        return label_by_rollouts(models.completer, problems, labeling, seed, advance)
    if labeling.method == "judge":
        return _finished(_by_the_judge(models, problems, labeling, seed), labeling, advance)
    return _finished(_one_by_one(models, problems, labeling), labeling, advance)


def label_solutions(
    completer: Generator | Models | None,
    solutions: Iterable[Solution],
    labeling: Labeling,
    seed: int = 0,
    advance: Advance = None,
    task: Task | None = None,
) -> tuple[list[Solution], Ledger]:
    """Returns all the labelled solutions, grouped by problem, and what they cost."""
    started = time.monotonic()
    results = list(label_problems(completer, by_problem(solutions), labeling, seed, advance, task))
    total = sum((ledger for _, ledger in results), Ledger(seconds=time.monotonic() - started))
    return [solution for solutions, _ in results for solution in solutions], total


def _one_by_one(models: Models, problems: Problems, labeling: Labeling) -> Labelled:
    for solutions in problems:
        graded, ledger = [_graded(row, models.task) for row in solutions], Ledger.of(solutions)
        fields = label_fields(graded, models, labeling, ledger)
        yield [Solution(**row.row(), **own) for row, own in zip(graded, fields, strict=True)], ledger


def _by_the_judge(models: Models, problems: Problems, labeling: Labeling, seed: int) -> Labelled:
    """The first wrong step and all after it are bad. A solution with no readable reply is left out."""
    assert models.judge
    for batch in in_shards(iter(problems), labeling.judge.batch_size):
        items = [(row.problem, row.steps) for solutions in batch for row in solutions if row.steps]
        rulings = iter(judge.ask(models.judge, items, labeling.judge, seed))
        for solutions in batch:
            rows, ledger = [], Ledger.of(solutions)
            for row in (_graded(row, models.task) for row in solutions):
                ruling = next(rulings) if row.steps else judge.Ruling([], [0])
                ledger.add_replies(ruling.replies, readable=len(ruling.first_errors))
                if ruling.first_errors:
                    rows.append(Solution(**row.row(), labels=[k < ruling.first_error for k in range(len(row.steps))]))
                elif ruling.replies:
                    ledger.dropped_solutions += 1
                else:
                    rows.append(Solution(**row.row(), too_long=True))
                    ledger.too_long_solutions += 1
            yield rows, ledger


def _by_consensus(models: Models, problems: Problems, labeling: Labeling, seed: int, advance: Advance) -> Labelled:
    """Keeps the first method's labels where the second names the same first bad step."""
    first = labeling.model_copy(update={"method": labeling.consensus[0]})
    second = labeling.model_copy(update={"method": labeling.consensus[1], "drop_unsolved": False})
    proposed, to_check = tee(label_problems(models, problems, first, seed, advance))
    distinct = ([*{_key(row): row for row in rows if not row.too_long}.values()] for rows, _ in to_check)
    for (rows, ledger), (others, cost) in zip(proposed, label_problems(models, distinct, second, seed), strict=True):
        opinions, kept = {_key(row): row for row in others}, []
        for row in rows:
            other = row if row.too_long else opinions.get(_key(row))
            if other and other.too_long:
                kept.append(other)
            elif other and _good_steps(other) == _good_steps(row):
                kept.append(row)
            elif other:
                ledger.disputed_solutions += 1
        ledger.dropped_solutions += len(rows) - len(kept)
        yield kept, ledger.with_the_work_of(cost)


def _key(row: Solution) -> tuple[object, ...]:
    return *row.steps, row.cut_off


def _good_steps(row: Solution) -> int:
    """Returns how many steps come before the first bad one."""
    return sum(accumulate(row.labels or [], min))


def _graded(solution: Solution, task: Task) -> Solution:
    """Returns the solution without any earlier labels, and graded if it can be."""
    fields = solution.model_dump(exclude=set(OF_A_LABELLING), exclude_unset=True)
    if solution.correct is None and task.can_check(solution):
        fields["correct"] = task.check(solution, solution.text, solution.cut_off).correct
    return Solution(**fields)


def _finished(labelled: Labelled, labeling: Labeling, advance: Advance) -> Labelled:
    for rows, ledger in labelled:
        if advance:
            advance(ledger.steps)
        yield ledger.count_if_unsolved(rows, labeling.drop_unsolved), ledger
