"""The right solutions that `rule` and `nli` compare a wrong one with."""

import logging
from collections.abc import Iterable, Iterator, Sequence

from mshep_rl.grading import grade
from mshep_rl.records import Problem, Solution, wording
from mshep_rl.tasks import Task

logger = logging.getLogger(__name__)


def references_of(graded: Sequence[Solution], task: Task) -> list[list[str]]:
    """Returns the steps of a problem's worked solution, unless its answer is wrong, and of each right sample."""
    references = [row.steps for row in graded if row.correct]
    for worked, row in {row.solution: row for row in graded if row.solution}.items():
        if task.checker or not row.answer or grade(worked, row.answer):
            references.append(task.split(worked))
    return [[step.strip() for step in steps] for steps in references]


def with_worked_solutions(solutions: Iterable[Solution], problems: Iterable[Problem]) -> Iterator[Solution]:
    """Gives each solution the worked one of the problem with the same wording."""
    worked = {wording(row.problem): row.solution for row in problems if row.solution}
    count = found = 0
    for row in solutions:
        text = row.solution or worked.get(wording(row.problem))
        count, found = count + 1, found + bool(text)
        yield row.model_copy(update={"solution": text}) if text else row
    if found < count:
        logger.warning("The references have no worked solution for %d of the %d solutions.", count - found, count)
