"""Reads what a shaping config needs to know off a record."""

from mshep_rl.records import Solution
from mshep_rl.shaping import Facts
from mshep_rl.tasks import Task


def facts_of(solution: Solution, task: Task, must_grade: bool) -> Facts:
    correct = solution.correct
    if correct is None and must_grade:
        correct = task.check(solution, solution.text, solution.cut_off).correct
    answered = solution.answered
    if answered is None:
        answered = correct or task.final_answer(solution.text, solution.cut_off) is not None
    return Facts(solution.steps, bool(correct), answered, solution.step_scores, solution.score)
