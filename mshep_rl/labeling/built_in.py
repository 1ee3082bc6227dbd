"""Labellers that need no rollouts. Each takes a graded solution and its task, and returns one label a step."""

from collections.abc import Callable

from mshep_rl import lab
from mshep_rl.errors import ConfigError
from mshep_rl.records import Solution
from mshep_rl.tasks import Task


def outcome(solution: Solution, task: Task) -> list[bool]:
    """Gives every step the verdict on the final answer. This is the baseline that step labels must beat."""
    if solution.correct is None:
        return [task.check(solution, solution.text, solution.cut_off).correct] * len(solution.steps)
    return [solution.correct] * len(solution.steps)


def oracle(solution: Solution, task: Task) -> list[bool]:
    """Gives the true labels of a built-in task. This shows what perfect labels would gain."""
    if not (task.oracle and task.oracle_judges_steps):
        raise ConfigError("the method oracle needs a built-in task, with its `oracle` and the step rule line")
    return lab.oracle_labels(solution.problem, solution.steps, task.oracle)


BUILT_IN: dict[str, Callable[[Solution, Task], list[bool]]] = {"outcome": outcome, "oracle": oracle}
