"""95% intervals that treat the problems as what was drawn, since one problem's solutions are alike."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mshep_rl.records import Solution

DRAWS = 400

Weights = NDArray[np.float64]
"""For each solution, how often its problem is in a draw."""


def estimate(rows: Sequence[Solution], figure: Callable[[Weights], float]) -> dict[str, Any]:
    """Returns the figure as `mean`, and its `interval`. Each is None where the rows do not define it."""
    ids, problem_of = np.unique([row.id for row in rows], return_inverse=True)
    with np.errstate(invalid="ignore", divide="ignore"):
        if not len(rows) or np.isnan(whole := figure(np.ones(len(rows)))):
            return {"mean": None, "interval": None}
        counts = np.random.default_rng(0).multinomial(len(ids), np.full(len(ids), 1 / len(ids)), DRAWS)
        drawn = [figure(own[problem_of].astype(float)) for own in counts]
    interval = np.nanquantile(drawn, [0.025, 0.975]).tolist() if len(ids) > 1 else None
    return {"mean": float(whole), "interval": interval}


def mean_of(rows: Sequence[Solution], values: Sequence[float]) -> dict[str, Any]:
    array = np.array(values, float)
    return estimate(rows, lambda weights: float(weights @ array / weights.sum()))
