"""The three strategies on the same solutions: their cost, agreement with the oracle, and the PRM that each trains.

Example: python -m benchmarks.labeling runs/lab    # A finished lab run. Add --no-prm for the costs alone.
"""

import tempfile
from pathlib import Path
from statistics import fmean

import typer

from mshep_rl import lab
from mshep_rl.cli.console import print_table
from mshep_rl.data import read_problems, read_solutions
from mshep_rl.generation import deduplicate, load_generator, sample_solutions
from mshep_rl.labeling import label_solutions
from mshep_rl.pipeline.recipe import Recipe, load_recipe
from mshep_rl.records import Solution
from mshep_rl.scoring.model import RewardModel
from mshep_rl.training import PrmTraining
from mshep_rl.training.reward_model import train_reward_model
from mshep_rl.verification import pools_of, verify

ARMS = [("paper", True), ("exact", True), ("fast", True), ("exact", False), ("fast", False)]


def best_of_n(run: Path, recipe: Recipe, labelled: list[Solution], seed: int) -> float:
    """Of a PRM trained as the recipe says, on the run's test candidates."""
    with tempfile.TemporaryDirectory() as folder:
        train_reward_model(run / "sft", labelled, recipe.task, recipe.prm or PrmTraining(), seed, Path(folder))
        scored = RewardModel(Path(folder)).score_solutions(read_solutions(run / "verify" / "test.jsonl"))
    return verify(pools_of(scored, recipe.task, ["prm"]))["prm"]


def main(
    run: Path, problems: int = 1000, solutions: int = 15, prm_seeds: int = 3, prm: bool = True, label_seed: int = 0
) -> None:
    recipe = load_recipe(str(run / "config.yaml"))
    generator = load_generator(run / "sft", recipe.task, recipe.engine)
    training = read_problems(run / "data" / "train.jsonl")[:problems]
    pool = deduplicate(sample_solutions(generator, training, solutions, recipe.sample))
    print(f"{len(pool)} distinct solutions to {len(training)} problems", flush=True)
    rows, paper_seconds = [], 0.0
    for strategy, share in ARMS:
        settings = recipe.label.model_copy(update={"strategy": strategy, "share": share})
        labelled, ledger = label_solutions(generator, pool, settings, seed=label_seed)
        paper_seconds = paper_seconds or ledger.seconds
        scores = [best_of_n(run, recipe, labelled, seed) for seed in range(prm_seeds * prm)]
        rows.append(
            (
                strategy + ", no sharing" * (not share),
                f"{ledger.completions:,} ({ledger.paper_completions / ledger.completions:.2f}×)",
                f"{ledger.seconds:.0f} ({paper_seconds / ledger.seconds:.2f}×)",
                f"{lab.oracle_agreement(labelled):.1%}",
                f"{fmean(scores):.1%} ({', '.join(f'{100 * score:.1f}' for score in scores)})" if scores else "",
            )
        )
        print(*rows[-1], sep=" | ", flush=True)
    print_table(("strategy", "completions", "seconds", "agree with oracle", f"PRM best of {recipe.verify.n}"), rows)


if __name__ == "__main__":
    typer.run(main)
