"""Turns a solution's step scores into one score."""

import math
from collections.abc import Callable, Iterable, Sequence
from statistics import fmean

from mshep_rl.errors import DataError, RewardError
from mshep_rl.records import Pooling, Solution

_POOLINGS: dict[str, Callable[[Sequence[float]], float]] = {
    "min": min,
    "last": lambda scores: scores[-1],
    "product": math.prod,
    "mean": fmean,
    "sum": lambda scores: (1 + math.tanh(math.fsum(scores) / 2)) / 2,
}
"""`sum` is for an implicit PRM, whose scores add up to log-odds. It gives their sigmoid."""


def solution_score(step_scores: Sequence[float], pooling: Pooling = "min") -> float:
    """Returns the pooled score. The paper's rule is `min`. A solution with no steps scores 0."""
    return _POOLINGS[pooling](step_scores) if step_scores else 0.0


def pooling_of(solutions: Iterable[Solution]) -> Pooling:
    """Returns the pooling that the solutions' scorer recorded beside their step scores. If none did, that is `min`."""
    found = sorted({solution.step_pooling for solution in solutions if solution.step_scores is not None})
    if len(found) > 1:
        raise DataError(
            f"the `step_scores` come from scorers with different poolings ({', '.join(found)}), so they cannot be "
            "compared: score all the solutions with one scorer"
        )
    return found[0] if found else "min"


def check_for_ranking(step_scores: Sequence[float], pooling: Pooling) -> None:
    """Refuses a product of negative scores, in which two bad steps would make a good solution."""
    if pooling == "product" and min(step_scores, default=0) < 0:
        raise RewardError(f"pooling=product needs probabilities, but a step score is {min(step_scores)}")
