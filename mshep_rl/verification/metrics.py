"""How often each way of choosing an answer is right."""

import logging
from collections.abc import Sequence
from statistics import fmean
from typing import Literal

from mshep_rl.errors import DataError
from mshep_rl.grading import warn_of_timeouts
from mshep_rl.records import Solution, by_problem
from mshep_rl.tasks import Task
from mshep_rl.verification.selection import best_of_n, self_consistency, solution_score, weighted_vote

logger = logging.getLogger(__name__)

Verifier = Literal["prm", "orm"]


def verify(candidates: Sequence[Solution], task: Task, by: Verifier | None) -> dict[str, float]:
    """Accuracy over problems. A tie earns what a fair draw among the tied would. `by` picks the scores, if any."""
    rows = [_verify_problem(group, task, by) for group in by_problem(_graded(candidates, task))]
    return {key: fmean(row[key] for row in rows) for key in rows[0]}


def accuracy(solutions: Sequence[Solution]) -> float:
    return fmean(bool(solution.correct) for solution in solutions)


def _graded(candidates: Sequence[Solution], task: Task) -> list[Solution]:
    """Grades the candidates that have no `correct`, and reports what will lower the figures unseen."""
    graded, timeouts, unmarked = [], 0, 0
    for candidate in candidates:
        if candidate.correct is None:
            verdict = task.judge(candidate.text, candidate.gold, candidate.cut_off)
            timeouts += verdict.reason == "timeout"
            candidate = candidate.model_copy(update={"correct": verdict.correct})
        elif candidate.correct:
            unmarked += task.final_answer(candidate.text, candidate.cut_off) is None
        graded.append(candidate)
    warn_of_timeouts(timeouts, len(graded))
    if unmarked:
        logger.warning("%d candidates are marked correct but state no answer, so no verifier can pick them.", unmarked)
    return graded


def _verify_problem(group: list[Solution], task: Task, by: Verifier | None) -> dict[str, float]:
    answers = [task.final_answer(solution.text, solution.cut_off) for solution in group]
    correct = [bool(solution.correct) for solution in group]

    def credit(chosen: list[int]) -> float:
        return fmean(correct[index] for index in chosen) if chosen else 0.0

    row = {"pass_at_1": fmean(correct), "self_consistency": credit(self_consistency(answers))}
    if by:
        scores = [_score(solution, by) for solution in group]
        row |= {
            "best_of_n": credit(best_of_n(answers, scores)),
            "weighted_vote": credit(weighted_vote(answers, scores)),
        }
    return row | {"pass_at_n": float(any(correct))}


def _score(solution: Solution, by: Verifier) -> float:
    if by == "prm" and solution.step_scores is not None:
        return solution_score(solution.step_scores)
    if by == "orm" and solution.score is not None:
        return solution.score
    field = "step_scores" if by == "prm" else "score"
    raise DataError(f"a candidate for problem {solution.id} has no `{field}`: run `mshep score` first")
