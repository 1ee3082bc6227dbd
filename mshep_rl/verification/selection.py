"""The paper's verifiers. Each returns the indices that tie for first place, and none sees the gold answer."""

import math
from collections.abc import Sequence

from mshep_rl.grading import judge


def solution_score(step_scores: Sequence[float]) -> float:
    """A solution is as good as its worst step. One with no steps has nothing in its favour."""
    return min(step_scores, default=0.0)


def best_of_n(answers: Sequence[str | None], scores: Sequence[float]) -> list[int]:
    """The best-scored candidates among those that state an answer."""
    return _leaders({index: scores[index] for index, answer in enumerate(answers) if answer is not None})


def weighted_vote(answers: Sequence[str | None], weights: Sequence[float]) -> list[int]:
    """The first candidate of each group of equivalent answers whose weights have the largest sum."""
    firsts: dict[int, str] = {}
    groups: dict[int, list[float]] = {}
    for index, answer in enumerate(answers):
        if answer is None:
            continue
        group = next((first for first, text in firsts.items() if judge(answer, text).correct), index)
        firsts.setdefault(group, answer)
        groups.setdefault(group, []).append(weights[index])
    return _leaders({group: math.fsum(members) for group, members in groups.items()})


def self_consistency(answers: Sequence[str | None]) -> list[int]:
    """The majority vote."""
    return weighted_vote(answers, [1.0] * len(answers))


def _leaders(values: dict[int, float]) -> list[int]:
    best = max(values.values(), default=None)
    return [index for index, value in values.items() if value == best]
