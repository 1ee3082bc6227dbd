"""Does the shaping rank well? PPO learns from the differences among the responses to one problem."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from mshep_rl.auditing.bootstrap import estimate
from mshep_rl.records import Solution

TIE = 1e-9


def ranking(rows: Sequence[Solution], totals: Sequence[float]) -> dict[str, Any]:
    """`totals` are the solutions' rewards."""
    return _inversions(rows, np.array(totals)) | {"reward_a_step": _slope(rows, np.array(totals))}


def _inversions(rows: Sequence[Solution], totals: np.ndarray) -> dict[str, Any]:
    """Takes each pair of a wrong and a right solution to one problem."""
    right = defaultdict(list)
    for row, total in zip(rows, totals, strict=True):
        if row.correct:
            right[row.id].append(total)
    leads = [total - np.array([] if row.correct else right[row.id]) for row, total in zip(rows, totals, strict=True)]
    pairs = np.array([len(own) for own in leads])
    above, level = (np.array([test(own).sum() for own in leads]) for test in (_is_above, _is_level))
    return {
        "pairs": int(pairs.sum()),
        "wrong_above_right": estimate(rows, lambda weights: float(weights @ above / (weights @ pairs))),
        "ties": float(level.sum() / pairs.sum()) if pairs.sum() else None,
    }


def _slope(rows: Sequence[Solution], totals: np.ndarray) -> dict[str, Any]:
    """Returns what one more step adds to the reward, by least squares, among solutions with the same outcome.

    It compares solutions to one problem where those differ in length, and else all solutions.
    """
    steps = np.array([len(row.steps) for row in rows], float)
    for within in ("a problem", "all problems"):
        keys = [f"{bool(row.correct)} {row.id if within == 'a problem' else ''}" for row in rows]
        groups = np.unique(keys, return_inverse=True)[1]
        x, y = (values - (np.bincount(groups, values) / np.bincount(groups))[groups] for values in (steps, totals))
        if x.any():
            break
    return estimate(rows, lambda weights: float(weights @ (x * y) / (weights @ (x * x)))) | {"within": within}


def _is_above(leads: np.ndarray) -> np.ndarray:
    return leads > TIE


def _is_level(leads: np.ndarray) -> np.ndarray:
    return np.abs(leads) <= TIE
