"""The 95% intervals of a share, of a mean and of a paired difference."""

import math
from collections.abc import Sequence
from statistics import fmean, stdev

from pydantic import BaseModel

Interval = tuple[float, float]

_Z = 1.959964
"""The normal quantile that leaves 2.5% above it."""


class Estimate(BaseModel):
    """A mean, which needs one value, and Student's interval around it, which needs two."""

    mean: float | None
    interval: Interval | None


class Difference(Estimate):
    """The mean of paired differences, with each of them. One is None where either side is unknown."""

    values: list[float | None]


def wilson(share: float, count: int) -> Interval:
    """Returns Wilson's interval for a share of `count` problems. With partial credit, it errs on the wide side."""
    centre = share + _Z**2 / (2 * count)
    margin = _Z * math.sqrt(share * (1 - share) / count + (_Z / (2 * count)) ** 2)
    scale = 1 + _Z**2 / count
    return max(0.0, (centre - margin) / scale), min(1.0, (centre + margin) / scale)


def estimate_mean(values: Sequence[float | None]) -> Estimate:
    """Returns the mean of the values that are known, such as one for each seed, with its interval."""
    from scipy.stats import t

    known = [value for value in values if value is not None]
    if len(known) < 2:
        return Estimate(mean=known[0] if known else None, interval=None)
    mean = fmean(known)
    margin = float(t.ppf(0.975, len(known) - 1)) * stdev(known) / math.sqrt(len(known))
    return Estimate(mean=mean, interval=(mean - margin, mean + margin))


def paired_gain(after: Sequence[float | None], before: Sequence[float | None]) -> Difference:
    """Returns the gain from `before` to `after`, which are of the same problems or seeds."""
    values = [None if new is None or old is None else float(new - old) for new, old in zip(after, before, strict=True)]
    return Difference(values=values, **estimate_mean(values).model_dump())
