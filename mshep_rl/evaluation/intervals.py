"""95% intervals."""

import math
from collections.abc import Sequence
from statistics import fmean, stdev
from typing import Any

_Z = 1.959964


def wilson(share: float, count: int) -> tuple[float, float]:
    """For a share of `count` problems. Where each has partial credit, the interval errs on the wide side."""
    centre, width = share + _Z**2 / (2 * count), _Z * math.sqrt(share * (1 - share) / count + (_Z / (2 * count)) ** 2)
    scale = 1 + _Z**2 / count
    return max(0.0, (centre - width) / scale), min(1.0, (centre + width) / scale)


def over_seeds(values: Sequence[float | None]) -> dict[str, Any]:
    """The `mean` of those that are known, and Student's `interval`, which takes two."""
    from scipy.stats import t

    if len(known := [value for value in values if value is not None]) < 2:
        return {"mean": known[0] if known else None, "interval": None}
    mean, margin = fmean(known), float(t.ppf(0.975, len(known) - 1)) * stdev(known) / math.sqrt(len(known))
    return {"mean": mean, "interval": [mean - margin, mean + margin]}


def paired(after: Sequence[float], before: Sequence[float]) -> dict[str, Any]:
    """Returns the `mean` gain from `before` to `after`, which are on the same problems, and Student's `interval`."""
    return over_seeds([float(new) - float(old) for new, old in zip(after, before, strict=True)])
