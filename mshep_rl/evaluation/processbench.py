"""ProcessBench's measure of whether a PRM finds a solution's first wrong step."""

from collections import defaultdict
from collections.abc import Sequence
from fractions import Fraction
from itertools import accumulate, pairwise
from statistics import harmonic_mean
from typing import NamedTuple, TypedDict

from mshep_rl.data import Reading
from mshep_rl.data.readers import Reader
from mshep_rl.errors import DataError
from mshep_rl.records import Pooling, Problem, Solution
from mshep_rl.shaping.pooling import solution_score

_NEEDS_BOTH = "F1 needs solutions with a wrong step and solutions with none"


class F1Metrics(TypedDict):
    """ProcessBench's F1, which is the harmonic mean of the accuracies on wrong and on right solutions."""

    threshold: float
    threshold_fitted: bool
    """Whether the threshold was chosen for its F1 on these very solutions, or on some of them."""
    wrong_solutions: int
    right_solutions: int
    accuracy_on_wrong: float
    accuracy_on_right: float
    f1: float


class _Case(NamedTuple):
    """A solution's scores, the index of its first wrong step or -1, and how often it was sampled."""

    scores: list[float]
    first_error: int
    copies: int


def read_labelled(source: str, reading: Reading) -> list[Solution]:
    """Reads solutions, and refuses a row whose steps have no labels, or a source that can give no F1."""

    def labelled(record: Problem) -> Solution:
        if not isinstance(record, Solution) or record.labels is None:
            raise ValueError("there are no step labels: no `labels`, and no `label` that names the first wrong step")
        return record

    rows = list(Reader(source, "solutions", reading).each(labelled))
    if len({all(row.labels or []) for row in rows}) < 2:
        raise DataError(f"{source}: {_NEEDS_BOTH}")
    return rows


def processbench_f1(
    scored: Sequence[Solution],
    threshold: float | None = None,
    pooling: Pooling = "min",
    fit_on: Sequence[Solution] = (),
) -> F1Metrics:
    """Returns the F1 and its parts. A step is taken for wrong if its score is below `threshold`.

    The default is 0.5 where a score is the probability that its step is good. No threshold is natural for an implicit
    PRM, for values that rise as a solution goes on, or for scores on another scale. They get the one with the best F1.

    With `fit_on`, any PRM gets the threshold with the best F1 on those scored solutions. ProcessBench's authors fit
    theirs on its GSM8K split, and keep it for the other three.
    """
    wrong, right = _wrong_and_right(scored, pooling)
    are_in_range = all(0 <= score <= 1 for case in (*wrong, *right) for score in case.scores)
    are_probabilities = are_in_range and pooling not in ("sum", "last")
    is_fitted = threshold is None and not are_probabilities
    if fit_on:
        threshold = _best_threshold(*_wrong_and_right(fit_on, pooling))
        seen = {(row.problem, row.text) for row in fit_on}
        is_fitted = any((row.problem, row.text) in seen for row in scored)
    elif threshold is None:
        threshold = _best_threshold(wrong, right) if is_fitted else 0.5

    on_wrong = _accuracy(wrong, threshold)
    on_right = _accuracy(right, threshold)
    return F1Metrics(
        threshold=threshold,
        threshold_fitted=is_fitted,
        wrong_solutions=_count(wrong),
        right_solutions=_count(right),
        accuracy_on_wrong=on_wrong,
        accuracy_on_right=on_right,
        f1=float(harmonic_mean([on_wrong, on_right])),
    )


def _wrong_and_right(scored: Sequence[Solution], pooling: Pooling) -> tuple[list[_Case], list[_Case]]:
    cases = [
        _Case(prefix_scores(row.step_scores or [], pooling), first_error(row.labels or []), row.copies)
        for row in scored
    ]
    wrong = [case for case in cases if case.first_error >= 0]
    right = [case for case in cases if case.first_error < 0]
    if not (wrong and right):
        raise DataError(_NEEDS_BOTH)
    return wrong, right


def first_error(good: Sequence[bool]) -> int:
    """Returns the index of the first bad step, or -1 if all are good."""
    return next((step for step, is_good in enumerate(good) if not is_good), -1)


def prefix_scores(step_scores: Sequence[float], pooling: Pooling) -> list[float]:
    """Returns the scores to set against a threshold.

    An implicit PRM's score is only a step's change to the log-odds, so its authors take the sigmoid of the running sum.
    """
    if pooling != "sum":
        return list(step_scores)
    return [solution_score([log_odds], "sum") for log_odds in accumulate(step_scores)]


def _count(cases: Sequence[_Case]) -> int:
    return sum(case.copies for case in cases)


def _accuracy(cases: Sequence[_Case], threshold: float) -> float:
    found = [case for case in cases if first_error([score >= threshold for score in case.scores]) == case.first_error]
    return _count(found) / _count(cases)


def _best_threshold(wrong: Sequence[_Case], right: Sequence[_Case]) -> float:
    """Returns the threshold with the highest F1, midway between two scores.

    A solution is judged rightly by each threshold that is above its first wrong step's score and not above any earlier
    score. So the two accuracies change only at the ends of those ranges, and one pass over the ends finds the best.
    """
    all_scores = [score for case in (*wrong, *right) for score in case.scores]
    floor, ceiling = min(all_scores) - 1, max(all_scores) + 1
    wrong_changes = _accuracy_changes(wrong, floor, ceiling)
    right_changes = _accuracy_changes(right, floor, ceiling)
    on_wrong = on_right = Fraction(0)
    best_f1, best_threshold = 0.0, min(all_scores)
    for below, above in pairwise(sorted({*wrong_changes, *right_changes})):
        on_wrong += wrong_changes.get(below, 0)
        on_right += right_changes.get(below, 0)
        f1 = float(harmonic_mean([on_wrong, on_right]))
        if f1 > best_f1:
            best_f1, best_threshold = f1, (below + above) / 2
    return best_threshold


def _accuracy_changes(cases: Sequence[_Case], floor: float, ceiling: float) -> dict[float, Fraction]:
    """Returns by how much the accuracy on these cases changes as the threshold rises past each score."""
    changes: dict[float, Fraction] = defaultdict(Fraction)
    total = _count(cases)
    for case in cases:
        if case.first_error >= 0:
            start = case.scores[case.first_error]
            end = min(case.scores[: case.first_error], default=ceiling)
        else:
            start = floor
            end = min(case.scores, default=ceiling)
        if start < end:
            changes[start] += Fraction(case.copies, total)
            changes[end] -= Fraction(case.copies, total)
    return changes
