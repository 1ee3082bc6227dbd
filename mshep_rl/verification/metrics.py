"""How often each way of choosing an answer is right."""

from collections.abc import Sequence
from statistics import fmean
from typing import Literal

from mshep_rl.errors import DataError
from mshep_rl.records import Solution, by_problem
from mshep_rl.tasks import Task
from mshep_rl.verification.selection import best_of_n, self_consistency, solution_score, weighted_vote

Verifier = Literal["prm", "orm"]


def verify(candidates: Sequence[Solution], task: Task, by: Verifier | None) -> dict[str, float]:
    """Accuracy over problems. A tie earns what a fair draw among the tied would. `by` picks the scores, if any."""
    rows = [_verify_problem(group, task, by) for group in by_problem(candidates)]
    return {key: fmean(row[key] for row in rows) for key in rows[0]}


def accuracy(solutions: Sequence[Solution]) -> float:
    return fmean(bool(solution.correct) for solution in solutions)


def _verify_problem(group: list[Solution], task: Task, by: Verifier | None) -> dict[str, float]:
    answers = [task.final_answer(solution.text, solution.cut_off) for solution in group]
    correct = [task.judge(s.text, s.gold, s.cut_off).correct if s.correct is None else s.correct for s in group]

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
