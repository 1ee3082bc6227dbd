"""Does the shaping rank well? PPO learns from the differences among the responses to one problem."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from mshep_rl.auditing.results import Ranking, Slope, bootstrap
from mshep_rl.records import Solution

TIE = 1e-9


def ranking(rows: Sequence[Solution], totals: Sequence[float]) -> Ranking:
    """Compares each wrong solution's total reward with that of each right solution to the same problem."""
    right_totals = defaultdict(list)
    for row, total in zip(rows, totals, strict=True):
        if row.correct:
            right_totals[row.id].append(total)
    rivals = [[] if row.correct else right_totals[row.id] for row in rows]
    leads = [total - np.array(own) for total, own in zip(totals, rivals, strict=True)]
    pairs = np.array([len(own) for own in leads])
    above = np.array([(own > TIE).sum() for own in leads])
    ties = np.array([(np.abs(own) <= TIE).sum() for own in leads])
    return Ranking(
        pairs=int(pairs.sum()),
        wrong_above_right=bootstrap(rows, lambda weights: float(weights @ above / (weights @ pairs))),
        ties=float(ties.sum() / pairs.sum()) if pairs.sum() else None,
        reward_a_step=_slope(rows, np.array(totals)),
    )


def _slope(rows: Sequence[Solution], totals: np.ndarray) -> Slope:
    """Returns what one more step adds to the reward, by least squares, among solutions with the same outcome.

    It compares solutions to one problem where those differ in length, and else all solutions.
    """
    steps = np.array([len(row.steps) for row in rows], float)
    within = "a problem"
    groups = [f"{bool(row.correct)} {row.id}" for row in rows]
    if not _less_group_means(steps, groups).any():
        within = "all problems"
        groups = [f"{bool(row.correct)}" for row in rows]
    x = _less_group_means(steps, groups)
    y = _less_group_means(totals, groups)
    slope = bootstrap(rows, lambda weights: float(weights @ (x * y) / (weights @ (x * x))))
    return Slope(**slope, within=within)


def _less_group_means(values: np.ndarray, groups: Sequence[str]) -> np.ndarray:
    numbers = np.unique(groups, return_inverse=True)[1]
    means = np.bincount(numbers, values) / np.bincount(numbers)
    return np.asarray(values - means[numbers])
