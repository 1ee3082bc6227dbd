"""Draws the report's plots of PPO's training."""

import base64
import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

Iteration = Mapping[str, Any]
"""A row of PPO's metrics.jsonl, under OpenRLHF's keys and ours. Some rows also have a `validation` accuracy."""
Curves = Mapping[str, Sequence[Sequence[Iteration]]]
"""The iterations of each seed of each arm."""

_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
"""Okabe and Ito's colours, which stay apart for colour-blind readers."""
_DASHES = ("-", "--", ":", "-.")
_PANELS = {
    "mshep/reward": "reward",
    "mshep/accuracy": "accuracy",
    "mshep/steps": "steps a response",
    "kl": "KL a token",
}


def learning_curves(curves: Curves) -> Figure:
    """Draws the mean over the seeds, one line for each arm."""
    titles = {"mshep/accuracy": "Training rollouts, sampled"}
    if any("validation" in row for seeds in curves.values() for row in seeds[0]):
        titles["validation"] = "Validation problems, greedy"
    figure = Figure(figsize=(3 + 3.5 * len(titles), 3.6), layout="constrained")
    (panels,) = figure.subplots(1, len(titles), squeeze=False)
    for axes, (key, title) in zip(panels, titles.items(), strict=True):
        for number, (arm, seeds) in enumerate(curves.items()):
            rollouts, values = _series(seeds, key)
            marks = {"marker": "o", "markersize": 3} if key == "validation" else {"label": arm}
            axes.plot(rollouts, values.mean(0), **_style(number), **marks)
        axes.set(title=title, xlabel="rollouts", ylabel="accuracy", ylim=(0, 1.02))
    figure.legend(loc="outside right upper")
    return figure


def reward_hacking(curves: Curves) -> Figure:
    """Draws each arm's reward beside its accuracy, steps and KL, with a thin line for each seed."""
    figure = Figure(figsize=(10, 0.5 + 1.7 * len(curves)), layout="constrained")
    rows = figure.subplots(len(curves), len(_PANELS), sharex=True, squeeze=False)
    for number, ((arm, seeds), panels) in enumerate(zip(curves.items(), rows, strict=True)):
        colour = _style(number)["color"]
        for axes, (key, title) in zip(panels, _PANELS.items(), strict=True):
            rollouts, values = _series(seeds, key)
            if len(rollouts):
                axes.plot(rollouts, values.T, color=colour, linewidth=0.6, alpha=0.4)
                axes.plot(rollouts, values.mean(0), color=colour)
            else:
                axes.text(0.5, 0.5, "not measured", ha="center", color="grey", transform=axes.transAxes)
            if number == 0:
                axes.set_title(title)
            if number == len(curves) - 1:
                axes.set_xlabel("rollouts")
        reward, accuracy, steps, _ = panels
        reward.set_ylabel(arm)
        accuracy.set_ylim(0, 1.02)
        steps.set_ylim(0, 1.2 * steps.get_ylim()[1])
    return figure


def data_url(figure: Figure) -> str:
    """Returns the figure as an SVG image that a page can hold in itself."""
    file = io.BytesIO()
    figure.savefig(file, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(file.getvalue()).decode()


def _series(seeds: Sequence[Sequence[Iteration]], key: str) -> tuple[np.ndarray, np.ndarray]:
    """Returns the rollouts so far (T,) and the values (seeds, T), at the iterations where every seed has the key."""
    iterations = [k for k, rows in enumerate(zip(*seeds, strict=False)) if all(key in row for row in rows)]
    rollouts = np.cumsum([row["rollout/num_samples"] for row in seeds[0]])
    return rollouts[iterations], np.array([[rows[k][key] for k in iterations] for rows in seeds])


def _style(number: int) -> dict[str, str]:
    """Returns the style of an arm's line. When the colours repeat, the dashes change."""
    turn, place = divmod(number, len(_COLOURS))
    return {"color": _COLOURS[place], "linestyle": _DASHES[turn % len(_DASHES)]}
