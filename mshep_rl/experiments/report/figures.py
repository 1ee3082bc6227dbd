"""The report's plots."""

import base64
import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

Curves = Mapping[str, Sequence[Sequence[dict[str, Any]]]]
"""For each arm and each of its seeds, the rows of metrics.jsonl."""


def learning_curves(curves: Curves) -> Figure:
    figure = Figure(figsize=(7.5, 3.6), layout="constrained")
    axes = figure.subplots()
    for number, (arm, seeds) in enumerate(curves.items()):
        _band(axes, seeds, "mshep/accuracy", number, arm)
    axes.set(xlabel="rollouts", ylabel="accuracy of the training rollouts", ylim=(0, 1))
    figure.legend(loc="outside right upper")
    return figure


def hacking(curves: Curves) -> Figure:
    """A row for each arm."""
    figure = Figure(figsize=(9, 0.4 + 1.7 * len(curves)), layout="constrained")
    rows = figure.subplots(len(curves), 3, sharex=True, squeeze=False)
    for number, ((arm, seeds), panels) in enumerate(zip(curves.items(), rows, strict=True)):
        for axes, name in zip(panels, ("reward", "accuracy", "steps"), strict=True):
            _band(axes, seeds, f"mshep/{name}", number)
            axes.set(title="" if number else name, xlabel="rollouts" if number + 1 == len(curves) else "")
        panels[0].set_ylabel(arm)
        panels[1].set_ylim(0, 1)
        panels[2].set_ylim(0, 1.2 * panels[2].get_ylim()[1])
    return figure


def data_url(figure: Figure) -> str:
    figure.savefig(file := io.BytesIO(), format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(file.getvalue()).decode()


def _band(
    axes: Any, seeds: Sequence[Sequence[dict[str, Any]]], key: str, number: int, label: str | None = None
) -> None:
    """The mean over the seeds, within their range. After ten arms the colours repeat, so the dashes change."""
    colour, dashes = f"C{number}", ("-", "--", ":", "-.")[number // 10 % 4]
    length = min(map(len, seeds))
    values = np.array([[row[key] for row in rows[:length]] for rows in seeds])
    rollouts = np.cumsum([row["rollout/num_samples"] for row in seeds[0][:length]])
    axes.plot(rollouts, values.mean(0), color=colour, linestyle=dashes, label=label)
    axes.fill_between(rollouts, values.min(0), values.max(0), color=colour, alpha=0.2, linewidth=0)
