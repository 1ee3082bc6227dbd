"""The paper's label study, on the lab's oracle: label quality against N, for a weak and a strong completer.

Example: python -m benchmarks.label_study runs/lab label_study.svg

The weak completer is the run's SFT model, and the strong one its PPO model.
"""

from pathlib import Path

import numpy as np
import typer
from matplotlib.figure import Figure
from scipy.stats import hypergeom

from mshep_rl import lab
from mshep_rl.cli.console import print_table
from mshep_rl.data import read_solutions
from mshep_rl.generation import load_generator
from mshep_rl.labeling import label_solutions
from mshep_rl.pipeline.recipe import load_recipe
from mshep_rl.records import by_problem

NS = (1, 2, 4, 8, 16, 32)
CLIP = 0.01
"""A label of 0 or 1 that is wrong has infinite cross-entropy, so labels are kept this far from both."""
METRICS = ("agreement", "false positives", "cross-entropy")


def quality(hits: np.ndarray, truth: np.ndarray, n: int, soft: bool) -> list[float]:
    """Returns `METRICS`, averaged over all ways to keep `n` of the completions. A soft label is good from 0.5."""
    kept = np.arange(n + 1)
    chance = hypergeom.pmf(kept, NS[-1], hits[:, None], n)  # (steps, n + 1)
    label = kept / n if soft else np.minimum(kept, 1)
    good, clipped = chance @ (label >= 0.5), label.clip(CLIP, 1 - CLIP)
    entropy = -np.where(truth, chance @ np.log(clipped), chance @ np.log1p(-clipped))
    return [np.where(truth, good, 1 - good).mean(), good[~truth].mean(), entropy.mean()]


def main(run: Path, plot: Path, problems: int = 150) -> None:
    recipe = load_recipe(str(run / "config.yaml"))
    pool = [row for group in by_problem(read_solutions(run / "sample" / "solutions.jsonl"))[:problems] for row in group]
    truth = np.array([label for row in pool for label in lab.oracle_labels(row.problem, row.steps)[:-1]])
    settings = recipe.label.model_copy(update={"strategy": "paper", "n": NS[-1]})
    figure, rows = Figure(figsize=(10, 3), layout="constrained"), []
    panels = figure.subplots(1, len(METRICS))
    for completer, stage, colour in (("weak", "sft", "C0"), ("strong", "ppo", "C1")):
        labelled, _ = label_solutions(load_generator(run / stage, recipe.task, recipe.engine), pool, settings)
        hits = np.array([count for row in labelled for count in (row.hits or [])[:-1]])
        for kind, line in (("hard", "o-"), ("soft", "s--")):
            values = np.array([quality(hits, truth, n, kind == "soft") for n in NS])
            rows += [(completer, kind, str(n), *(f"{v:.3f}" for v in own)) for n, own in zip(NS, values, strict=True)]
            for panel, series in zip(panels, values.T, strict=True):
                panel.plot(NS, series, line, color=colour, label=f"{completer}, {kind}")
    for panel, name in zip(panels, METRICS, strict=True):
        panel.set_xscale("log", base=2)
        panel.set(title=name, xlabel="N", xticks=NS, xticklabels=NS)
    panels[0].legend()
    figure.savefig(plot)
    print(f"{len(truth)} non-final steps, of which the oracle finds {truth.mean():.1%} good")
    print_table(("completer", "labels", "N", *METRICS), rows)


if __name__ == "__main__":
    typer.run(main)
