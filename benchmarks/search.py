"""Beam search beside best-of-N with the same PRM, at an equal number of generated tokens.

Example: python -m benchmarks.search runs/lab
"""

import sys
from pathlib import Path

import numpy as np

from mshep_rl.cli.console import print_table
from mshep_rl.data import read_problems
from mshep_rl.evaluation import accuracy, accuracy_against_n, pools_of
from mshep_rl.evaluation.search import Search, beam_search
from mshep_rl.generation import Request, Sampling, load_generator, seed_for
from mshep_rl.pipeline.recipe import load_recipe
from mshep_rl.records import Solution
from mshep_rl.scoring.model import RewardModel

WIDTHS = ((1, 2), (1, 4), (2, 4), (4, 4))
MOST_CANDIDATES = 32


def main(run: Path) -> None:
    recipe = load_recipe(str(run / "config.yaml"))
    task, problems, prm = recipe.task, read_problems(run / "data" / "test.jsonl"), RewardModel(run / "prm")
    generator, sampling = load_generator(run / "sft", task, recipe.engine), recipe.verify.model_dump(exclude={"n"})
    requests = [Request(row.problem, n=MOST_CANDIDATES, seed=seed_for(row.id)) for row in problems]
    drawn = generator.generate(requests, Sampling(**sampling))
    candidates = [
        Solution(id=row.id, problem=row.problem, answer=row.answer, steps=task.split(c.text), cut_off=c.cut_off)
        for row, completions in zip(problems, drawn, strict=True)
        for c in completions
    ]
    curve = accuracy_against_n(pools_of(prm.score_solutions(candidates), task, ["prm"]))
    tokens_each = float(np.mean([c.generated_tokens for completions in drawn for c in completions]))
    rows = []
    for beams, branches in WIDTHS:
        found = beam_search(generator, prm.score, problems, Search(beams=beams, branches=branches, **sampling))
        tokens = float(np.mean([row.row()["generated_tokens"] for row in found]))
        n = tokens / tokens_each
        # Between powers of 2, best-of-N is interpolated in log N.
        rival = np.interp(np.log(n), np.log([point["n"] for point in curve]), [point["prm"] for point in curve])
        rows.append((f"{beams} × {branches}", f"{tokens:.0f}", f"{accuracy(found):.1%}", f"{n:.1f}", f"{rival:.1%}"))
    print_table(("beams × branches", "tokens a problem", "search", "N for as many", "best of N"), rows)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
