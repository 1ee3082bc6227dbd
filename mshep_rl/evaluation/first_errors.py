"""ProcessBench's measure: whether a PRM finds a solution's first wrong step."""

from collections import defaultdict
from collections.abc import Sequence
from fractions import Fraction
from itertools import accumulate, pairwise
from statistics import harmonic_mean
from typing import Any

from mshep_rl.errors import DataError
from mshep_rl.records import Solution
from mshep_rl.shaping.pooling import Pooling, solution_score


def first_error(good: Sequence[bool]) -> int:
    """The index of the first bad step, or -1."""
    return next((step for step, is_good in enumerate(good) if not is_good), -1)


def prefix_scores(step_scores: Sequence[float], pooling: Pooling) -> list[float]:
    """Returns the scores to set against a threshold.

    An implicit PRM's score is only a step's change to the log-odds, so its authors take the sigmoid of the running sum.
    """
    if pooling != "sum":
        return list(step_scores)
    return [solution_score([log_odds], "sum") for log_odds in accumulate(step_scores)]


def processbench_f1(
    scored: Sequence[Solution], threshold: float | None = None, pooling: Pooling = "min"
) -> dict[str, Any]:
    """Returns the F1 and its parts. A step is taken for wrong if its score is below `threshold`.

    The default is 0.5 where a score is the probability that its step is good. No threshold is natural for an implicit
    PRM, for values that rise as a solution goes on, or for scores on another scale. They get the one with the best F1.
    """
    scores = [prefix_scores(row.step_scores or [], pooling) for row in scored]
    truths = [first_error(row.labels or []) for row in scored]
    wrong = sum(row.copies for row, truth in zip(scored, truths, strict=True) if truth >= 0)
    right = sum(row.copies for row in scored) - wrong
    if not (wrong and right):
        raise DataError("F1 needs solutions with a wrong step and solutions with none")
    shares = [Fraction(row.copies, wrong if truth >= 0 else right) for row, truth in zip(scored, truths, strict=True)]

    are_probabilities = pooling not in ("sum", "last") and all(0 <= score <= 1 for own in scores for score in own)
    fitted = threshold is None and not are_probabilities
    if threshold is None:
        threshold = _best_threshold(scores, truths, shares) if fitted else 0.5

    hits = {True: 0, False: 0}
    for row, own, truth in zip(scored, scores, truths, strict=True):
        if first_error([score >= threshold for score in own]) == truth:
            hits[truth >= 0] += row.copies
    on_wrong, on_right = hits[True] / wrong, hits[False] / right
    return {
        "threshold": threshold,
        "threshold_fitted": fitted,
        "wrong_solutions": wrong,
        "right_solutions": right,
        "accuracy_on_wrong": on_wrong,
        "accuracy_on_right": on_right,
        "f1": float(harmonic_mean([on_wrong, on_right])),
    }


def _best_threshold(scores: Sequence[Sequence[float]], truths: Sequence[int], shares: Sequence[Fraction]) -> float:
    """Returns the threshold with the highest F1, midway between two scores. `shares` are the solutions' weights.

    A solution is judged rightly by each threshold that is above its first wrong step's score and not above any earlier
    score. So the two accuracies change only at the ends of those ranges, and one pass over the ends finds the best.
    """
    changes: dict[float, list[tuple[bool, Fraction]]] = defaultdict(list)
    every = [score for own in scores for score in own]
    floor, ceiling = min(every) - 1, max(every) + 1
    for own, truth, share in zip(scores, truths, shares, strict=True):
        is_wrong = truth >= 0
        start = own[truth] if is_wrong else floor
        end = min(own[:truth] if is_wrong else own, default=ceiling)
        if start < end:
            changes[start].append((is_wrong, share))
            changes[end].append((is_wrong, -share))
    accuracy = {True: Fraction(0), False: Fraction(0)}
    best_f1, best = 0.0, min(every)
    for below, above in pairwise(sorted(changes)):
        for is_wrong, change in changes[below]:
            accuracy[is_wrong] += change
        if (f1 := float(harmonic_mean(list(accuracy.values())))) > best_f1:
            best_f1, best = f1, (below + above) / 2
    return best
