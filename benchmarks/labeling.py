"""The strategies on the same solutions: their cost, agreement with the oracle, and the PRM that each trains.

Example: python -m benchmarks.labeling runs/lab --arm paper --arm adaptive    # A finished lab run.
"""

import tempfile
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any

import typer

from mshep_rl import lab
from mshep_rl.cli.console import print_table
from mshep_rl.data import read_problems, read_solutions
from mshep_rl.generation import deduplicate, load_generator, sample_solutions
from mshep_rl.labeling import Labeling, label_solutions
from mshep_rl.labeling.problem import paper_completions
from mshep_rl.pipeline.recipe import Recipe, load_recipe
from mshep_rl.records import Solution
from mshep_rl.scoring.card import Card
from mshep_rl.scoring.model import RewardModel
from mshep_rl.training import PrmTraining
from mshep_rl.training.reward_model import train_reward_model
from mshep_rl.verification import pools_of, verify

ARMS: dict[str, dict[str, Any]] = {
    "paper": {"strategy": "paper"},
    "exact": {"strategy": "exact"},
    "fast": {"strategy": "fast"},
    "exact-unshared": {"strategy": "exact", "share": False},
    "fast-unshared": {"strategy": "fast", "share": False},
    "adaptive": {"strategy": "adaptive"},
    "adaptive-0.2": {"strategy": "adaptive", "adaptive": {"error_rate": 0.2}},
    "adaptive-keeping": {"strategy": "adaptive", "adaptive": {"keep_rollouts": 4}},
    "adaptive-guided": {"strategy": "adaptive", "adaptive": {"guided": True}},
    "rule": {"method": "rule"},
}
"""`adaptive-guided` goes by the probability that the policy gives to each step."""


def best_of_n(run: Path, recipe: Recipe, labelled: list[Solution], seed: int) -> list[float]:
    """Returns that of a PRM trained as the recipe says, on the run's validation and test candidates."""
    with tempfile.TemporaryDirectory() as folder:
        train_reward_model(run / "sft", labelled, recipe.task, recipe.prm or PrmTraining(), seed, Path(folder))
        prm = RewardModel(Path(folder))
        splits = [
            prm.score_solutions(read_solutions(run / "verify" / f"{name}.jsonl")) for name in ("validation", "test")
        ]
    return [verify(pools_of(scored, recipe.task, ["prm"]))["prm"] for scored in splits]


def scored_by_the_policy(run: Path, recipe: Recipe, pool: list[Solution]) -> list[Solution]:
    encoding = (recipe.prm or PrmTraining()).encoding.model_copy(update={"readout": "likelihood"})
    card = Card(kind="prm", encoding=encoding, step_rule=recipe.task.step_rule, weights=str(run / "sft"))
    return RewardModel(card).score_solutions(pool)


def main(
    run: Path,
    arm: Annotated[list[str] | None, typer.Option(help=f"Any of {', '.join(ARMS)}. The default is all.")] = None,
    problems: int = 1000,
    solutions: int = 15,
    draws: Annotated[int, typer.Option(help="Labellings, each with a PRM of its own seed.")] = 3,
    prm: bool = True,
) -> None:
    recipe = load_recipe(str(run / "config.yaml"))
    generator = load_generator(run / "sft", recipe.task, recipe.engine)
    training = read_problems(run / "data" / "train.jsonl")[:problems]
    pool = scored_by_the_policy(
        run, recipe, deduplicate(sample_solutions(generator, training, solutions, recipe.sample))
    )
    print(f"{len(pool)} distinct solutions to {len(training)} problems", flush=True)
    common, rows = recipe.label.model_dump(include=set(Labeling.model_fields)), []
    for name in arm or ARMS:
        settings = Labeling(**common | ARMS[name])
        labelled, ledgers = zip(
            *(label_solutions(generator, pool, settings, seed) for seed in range(draws)), strict=True
        )
        completions, tokens, seconds = (
            fmean(getattr(ledger, key) for ledger in ledgers) for key in ("completions", "generated_tokens", "seconds")
        )
        fewer = f" ({paper_completions(pool, settings.n) / completions:.1f}×)" if completions else ""
        scores = [best_of_n(run, recipe, own, seed) for seed, own in enumerate(labelled) if prm]
        splits = [f"{fmean(own):.1%} ({', '.join(f'{100 * x:.1f}' for x in own)})" for own in zip(*scores, strict=True)]
        agreement = fmean(lab.oracle_agreement(own) or 0 for own in labelled)
        rows.append(
            (name, f"{completions:,.0f}{fewer}", f"{tokens:,.0f}", f"{seconds:.1f}", f"{agreement:.1%}", *splits)
        )
        print(*rows[-1], sep=" | ", flush=True)
    print_table(("arm", "completions", "tokens", "seconds", "agree with oracle", "PRM, validation", "PRM, test"), rows)


if __name__ == "__main__":
    typer.run(main)
