"""Each verifier's accuracy against the number N of candidates, and its plot."""

import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from mshep_rl.config import RawConfig
from mshep_rl.errors import DataError
from mshep_rl.evaluation.intervals import Interval, wilson
from mshep_rl.evaluation.verification import Accuracies, Pool, mean_accuracies, weighted_mean
from mshep_rl.runtime.files import atomic_write

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PLOT_SUFFIXES = (".png", ".svg", ".pdf")

_MOST_SAMPLES = 2**20
_TITLES = {
    "self_consistency": "majority vote",
    "orm": "ORM, best of N",
    "orm_vote": "ORM-weighted vote",
    "prm": "PRM, best of N",
    "prm_vote": "PRM-weighted vote",
    "pass_at_n": "any of N right",
}


@dataclass(frozen=True)
class CurvePoint:
    """The verifiers' accuracies with `n` candidates for each problem, and their 95% intervals over the problems."""

    n: int
    accuracies: Accuracies
    intervals: dict[str, Interval]

    def as_json(self) -> RawConfig:
        return {"n": self.n, **self.accuracies, "intervals": self.intervals}

    @classmethod
    def from_json(cls, saved: RawConfig) -> "CurvePoint":
        intervals = {name: (low, high) for name, (low, high) in saved["intervals"].items()}
        return cls(n=saved["n"], accuracies={name: saved[name] for name in intervals}, intervals=intervals)


def accuracy_curve(pools: Sequence[Pool], draws: int = 20, seed: int = 0) -> list[CurvePoint]:
    """Returns a point for N = 1, 2, 4... and for the largest pool. Each is the mean over `draws` random subsets.

    A problem with fewer than N samples uses all that it has.
    """
    largest = max(sum(pool.copies) for pool in pools)
    if largest > _MOST_SAMPLES:
        raise DataError(f"a problem has {largest:,} samples by their `copies`, past the limit of {_MOST_SAMPLES:,}")
    powers_of_two = [2**exponent for exponent in range(largest.bit_length())]
    rng = random.Random(seed)
    curve = []
    for n in sorted({*powers_of_two, largest}):
        accuracies = mean_accuracies([_accuracies_among(pool, n, draws, rng) for pool in pools])
        intervals = {name: wilson(accuracy, len(pools)) for name, accuracy in accuracies.items()}
        curve.append(CurvePoint(n, accuracies, intervals))
    return curve


def plot_curve(curve: Sequence[CurvePoint]) -> "Figure":
    """Returns a plot with a line for each verifier, and a bar for each interval."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6.5, 3.6), layout="constrained")
    axes = figure.subplots()
    ns = [point.n for point in curve]
    for number, (name, title) in enumerate(_TITLES.items()):
        if name not in curve[0].accuracies:
            continue
        color = f"C{number}"
        style = ":" if name == "pass_at_n" else "o-"
        axes.plot(ns, [point.accuracies[name] for point in curve], style, color=color, label=title, markersize=3)
        lows, highs = zip(*(point.intervals[name] for point in curve), strict=True)
        shifted = [n * 1.025 ** (number - 2.5) for n in ns]  # Bands, or bars in one place, would hide each other.
        axes.vlines(shifted, lows, highs, color=color, linewidth=0.8)
    axes.set_xscale("log", base=2)
    axes.set(xlabel="N, candidates a problem", ylabel="accuracy, with 95% intervals", xticks=ns, xticklabels=ns)
    figure.legend(loc="outside right upper")
    return figure


def save_plot(curve: Sequence[CurvePoint], path: Path) -> None:
    """Draws the curve in a file whose suffix is one of `PLOT_SUFFIXES`."""
    with atomic_write(path) as partial:
        plot_curve(curve).savefig(partial, format=path.suffix[1:].lower(), dpi=150)


def _accuracies_among(pool: Pool, n: int, draws: int, rng: random.Random) -> Accuracies:
    """Returns a pool's accuracies among `n` of its samples. They are exact for one sample and for all."""
    copies = pool.copies
    if n >= sum(copies):
        return pool.accuracies()
    indices = range(len(copies))
    # These are drawn for n = 1 too, since the later points of a seed's curve depend on the numbers used up here.
    subsets = [Counter(rng.sample(indices, n, counts=copies)) for _ in range(draws)]
    weights = [1] * draws
    if n == 1:
        subsets = [Counter([index]) for index in indices]
        weights = copies
    rows = [pool.accuracies(subset) for subset in subsets]
    return {name: weighted_mean([row[name] for row in rows], weights) for name in rows[0]}
