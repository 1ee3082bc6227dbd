"""Finds the step rule that cut some solutions, for a reward model that is trained with no task."""

import logging
from collections.abc import Sequence

from mshep_rl.data.formats.math_shepherd import NUMBERING
from mshep_rl.records import Solution
from mshep_rl.steps import split_steps
from mshep_rl.tasks import Task

logger = logging.getLogger(__name__)

_ROWS_LOOKED_AT = 2000


def guess_task(solutions: Sequence[Solution]) -> Task:
    rule = guess_step_rule(solutions)
    logger.info("With no --task, the model records the step rule that its data looks like: %s.", rule)
    return Task(step_rule=rule)


def guess_step_rule(solutions: Sequence[Solution]) -> str:
    """Returns the rule that gives back the steps of the most solutions. A tie goes to `line`."""
    rows = solutions[:: 1 + len(solutions) // _ROWS_LOOKED_AT]
    numbered = sum(bool(row.steps and NUMBERING.match(row.steps[0])) for row in rows)
    if 2 * numbered > len(rows):
        return "marker"
    return max(("line", "paragraph"), key=lambda name: sum(_cuts_alike(row, Task(step_rule=name)) for row in rows))


def _cuts_alike(solution: Solution, task: Task) -> bool:
    again = split_steps("".join(map(task.continuable, solution.steps)), task.step_rule)
    return [step.strip() for step in again] == [step.strip() for step in solution.steps]
