"""Accuracy against N, as a picture."""

from collections.abc import Sequence
from typing import Any

from matplotlib.figure import Figure

TITLES = {
    "self_consistency": "majority vote",
    "orm": "ORM, best of N",
    "orm_vote": "ORM-weighted vote",
    "prm": "PRM, best of N",
    "prm_vote": "PRM-weighted vote",
    "pass_at_n": "any of N right",
}


def plot_against_n(curve: Sequence[dict[str, Any]]) -> Figure:
    figure = Figure(figsize=(6.5, 3.6), layout="constrained")
    axes, ns = figure.subplots(), [point["n"] for point in curve]
    for number, (key, title) in enumerate(TITLES.items()):
        if key in curve[0]:
            style = ":" if key == "pass_at_n" else "o-"
            axes.plot(ns, [point[key] for point in curve], style, color=f"C{number}", label=title, markersize=3)
            low, high = zip(*(point["intervals"][key] for point in curve), strict=True)
            aside = [n * 1.025 ** (number - 2.5) for n in ns]  # Bands, or bars in one place, would hide each other.
            axes.vlines(aside, low, high, color=f"C{number}", linewidth=0.8)
    axes.set_xscale("log", base=2)
    axes.set(xlabel="N, candidates a problem", ylabel="accuracy, with 95% intervals", xticks=ns, xticklabels=ns)
    figure.legend(loc="outside right upper")
    return figure
