"""Gives step rewards a baseline without a critic: A_t = (the return from t on) − b, with b from the group."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from mshep_rl.shaping.advantages import group_norm
from mshep_rl.shaping.settings import Baseline

Group = Sequence[Sequence[float]]

LARGEST_Z = 10.0
"""Under `group_norm`, the most deviations that an advantage may have, or the root of the group's size if that is more.

Totals that are nearly equal have almost no deviation, though the returns from later steps may still differ from them.
"""


def with_baseline(estimator: str, baseline: Baseline, steps: Group, terminals: Sequence[float]) -> list[list[float]]:
    """Returns, for one group, new rewards whose returns are the advantages.

    There is one for each step, and the last includes the terminal reward. A response with no steps gets only that one.
    """
    if baseline == "pooled":
        (z_terminals,) = group_norm([terminals])
        return joined(group_norm(steps), z_terminals)
    to_go = [returns(row) for row in joined(steps, terminals)]
    centred = [
        [value - _baseline(estimator, to_go, own, k if baseline == "by_step" else 0) for k, value in enumerate(row)]
        for own, row in enumerate(to_go)
    ]
    scale = _scale([row[0] for row in to_go], centred) if estimator == "group_norm" else 1.0
    return [[scale * (now - later) for now, later in pairwise([*row, 0.0])] for row in centred]


def joined(steps: Group, terminals: Sequence[float]) -> list[list[float]]:
    """Returns each response's step rewards, with its terminal reward added to the last."""
    return [[*row[:-1], sum(row[-1:]) + terminal] for row, terminal in zip(steps, terminals, strict=True)]


def returns(rewards: Sequence[float]) -> list[float]:
    """Returns the sum from each step on."""
    return list(accumulate(reversed(rewards)))[::-1]


def _baseline(estimator: str, to_go: Group, own: int, step: int) -> float:
    """Returns the mean return from this step on, which is 0 for a response that has ended. RLOO leaves out its own."""
    ahead = [row[step] if step < len(row) else 0.0 for row in to_go]
    if estimator == "rloo":
        del ahead[own]
    return math.fsum(ahead) / len(ahead)


def _scale(totals: Sequence[float], centred: Group) -> float:
    """Returns 1 over the sample deviation plus 1e-9, as OpenRLHF does. Equal totals teach nothing, and give 0."""
    deviation = float(np.std(totals, ddof=1))
    if deviation < 1e-9:
        return 0.0
    largest = max(abs(value) for row in centred for value in row)
    return 1 / max(deviation + 1e-9, largest / max(LARGEST_Z, math.sqrt(len(totals))))
