"""Ways to label the same solutions: their cost, their agreement with the oracle, and the PRM that each trains.

Example: python -m benchmarks.labeling runs/lab runs/labels --arm paper --arm adaptive

The run needs only its stages `data` and `sft`. The second folder keeps each result, so none is made twice.
"""

import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any

import typer

from benchmarks.label_arms import ARMS, Arm
from mshep_rl import lab
from mshep_rl.cli.console import print_table
from mshep_rl.data import read_problems, read_solutions, write_jsonl
from mshep_rl.data.files import follow_jsonl
from mshep_rl.evaluation.verification import pools_of, verify
from mshep_rl.generation.engine import Generators
from mshep_rl.generation.sampling import Sample, sample_to_file
from mshep_rl.labeling.ledger import Ledger, paper_completions
from mshep_rl.labeling.references import with_worked_solutions
from mshep_rl.labeling.run import load_labeller
from mshep_rl.pipeline.recipe import Recipe, load_recipe
from mshep_rl.records import Solution, by_problem
from mshep_rl.scoring.card import Card
from mshep_rl.scoring.model import RewardModel
from mshep_rl.training.reward_model import train_reward_model

Row = dict[str, Any]
"""One line of results.jsonl: an arm, a pool and a seed, with the ledger's counts and the PRM's accuracies."""

RESULTS_FILE = "results.jsonl"


class Draw:
    """One arm's labelling of a pool, and the PRM from it."""

    def __init__(self, run: Path, settings: Sequence[str], arm: Arm, seed: int) -> None:
        self._recipe = load_recipe(run / "config.yaml", [*settings, *arm.recipe_keys()])
        self._model, self._arm, self._seed = run / "sft", arm, seed

    def label(self, pool: list[Solution]) -> tuple[list[Solution], Ledger]:
        """Returns the labelled pool and its ledger, whose seconds include the training and scoring of a guide."""
        if self._arm.label is None:
            return pool, Ledger()
        if not self._arm.guide:
            return self._label(pool)
        started = time.monotonic()
        if self._arm.guide == "prm":
            problems = by_problem(pool)
            cut = sum(map(len, problems[: len(problems) // 4]))
            first, first_cost = self._label(pool[:cut])
            (scored,) = self._score_by_a_prm(first, pool[cut:])
        else:
            first, first_cost = [], Ledger()
            scored = self._policy().score_solutions(pool)
        rest, cost = self._label(scored, guided=True)
        total = first_cost + cost
        total.seconds = time.monotonic() - started
        return first + rest, total

    def best_of_n(self, labelled: list[Solution], candidates: dict[str, list[Solution]]) -> dict[str, float]:
        metrics: dict[str, float] = {}
        for split, scored in zip(candidates, self._score_by_a_prm(labelled, *candidates.values()), strict=True):
            verified = verify(pools_of(scored, self._recipe.task, ["prm"], self._recipe.pooling))
            metrics |= {split: verified["prm"], f"{split}_vote": verified["self_consistency"]}
        return metrics

    def _label(self, pool: list[Solution], guided: bool = False) -> tuple[list[Solution], Ledger]:
        """Labels with models that are loaded afresh, so that no arm gains from another's prefix cache."""
        recipe = self._recipe
        adaptive = recipe.label.adaptive.model_copy(update={"guided": guided})
        settings = recipe.label.model_copy(update={"adaptive": adaptive})
        with load_labeller(Generators([self._model], recipe.task, recipe.engine), settings) as labeller:
            return labeller.label_all(pool, self._seed)

    def _policy(self) -> RewardModel:
        assert self._recipe.prm
        encoding = self._recipe.prm.encoding.model_copy(update={"readout": "likelihood"})
        step_rule = self._recipe.task.step_rule
        return RewardModel(Card(kind="prm", encoding=encoding, step_rule=step_rule, weights=str(self._model)))

    def _score_by_a_prm(self, labelled: list[Solution], *pools: list[Solution]) -> list[list[Solution]]:
        assert self._recipe.prm
        with tempfile.TemporaryDirectory() as folder:
            train_reward_model(self._model, labelled, self._recipe.task, self._recipe.prm, self._seed, Path(folder))
            prm = RewardModel(Path(folder))
            return [prm.score_solutions(pool) for pool in pools]


def sample(run: Path, recipe: Recipe, split: str, settings: Sample, out: Path) -> tuple[list[Solution], int]:
    """Returns the solutions, and the tokens that they took. Only those to learn from lose their duplicates."""
    problems = read_problems(run / "data" / f"{split}.jsonl")[: settings.problems]
    path = out / f"{split}-{len(problems)}x{settings.n}.jsonl"
    source = Generators([run / "sft"], recipe.task, recipe.engine)
    counts = sample_to_file(source, problems, settings, recipe.seed, path, keep_duplicates=split != "train")
    return list(with_worked_solutions(read_solutions(path), problems)), int(counts["generated_tokens"])


def main(
    run: Path,
    out: Path,
    settings: Annotated[list[str] | None, typer.Argument(help="Keys of the run's recipe, as KEY=VALUE.")] = None,
    arm: Annotated[
        list[str] | None, typer.Option(help=f"Any of {', '.join(ARMS)}. With none, it prints the results.")
    ] = None,
    problems: int = 1000,
    solutions: int = 15,
    draws: Annotated[int, typer.Option(help="Labellings, each with a PRM of its own seed.")] = 3,
    prm: bool = True,
) -> None:
    unknown = set(arm or ()) - ARMS.keys()
    if unknown:
        raise typer.BadParameter(f"unknown arm {min(unknown)}")
    settings = settings or []
    recipe = load_recipe(run / "config.yaml", settings)
    results = follow_jsonl(out / RESULTS_FILE)()
    if results and results[0]["settings"] != settings:
        raise typer.BadParameter(f"{out} holds results for the settings {results[0]['settings']}")
    sampling = recipe.sample.model_copy(update={"problems": problems, "n": solutions})
    pool, sampled_tokens = sample(run, recipe, "train", sampling, out)
    candidates = {}
    if prm:
        for split, count in (("validation", recipe.data.validation_problems), ("test", recipe.data.test_problems)):
            candidates[split] = sample(run, recipe, split, Sample(**dict(recipe.verify), problems=count), out)[0]
    for name in arm or ():
        for seed in range(draws):
            row: Row = {"arm": name, "problems": problems, "solutions": solutions, "seed": seed}
            if any(row.items() <= done.items() and ("test" in done or not prm) for done in results):
                continue
            draw = Draw(run, settings, ARMS[name], seed)
            labelled, ledger = draw.label(pool)
            agreement = lab.oracle_agreement(labelled, recipe.task.oracle) if recipe.task.oracle else None
            results = [done for done in results if not row.items() <= done.items()]
            row |= ledger.counts() | {
                "seconds": ledger.seconds,
                "problems": problems,
                "solutions": solutions,
                "distinct": len(pool),
                "settings": settings,
            }
            row |= {"sampled_tokens": sampled_tokens, "paper_completions": paper_completions(pool, recipe.label.n)}
            results.append(row | {"agreement": agreement} | (draw.best_of_n(labelled, candidates) if prm else {}))
            write_jsonl(out / RESULTS_FILE, results)
    print_results(results)


def print_results(results: list[Row]) -> None:
    groups: dict[tuple[int, int, str], list[Row]] = {}
    for row in sorted(results, key=lambda row: (row["problems"], row["solutions"], list(ARMS).index(row["arm"]))):
        groups.setdefault((row["problems"], row["solutions"], row["arm"]), []).append(row)
    rows = []
    for (problems, solutions, arm), draws in groups.items():
        completions, seconds = _mean(draws, "completions"), _mean(draws, "seconds")
        fewer = f" ({draws[0]['paper_completions'] / completions:.1f}×)" if completions else ""
        paper = groups.get((problems, solutions, "paper"))
        faster = f" ({_mean(paper, 'seconds') / seconds:.1f}×)" if paper and completions else ""
        cost = f"{completions:,.0f}{fewer}", f"{_mean(draws, 'generated_tokens'):,.0f}", f"{seconds:.1f}{faster}"
        quality = [_percentages(draws, key) for key in ("agreement", "validation", "test")]
        rows.append((f"{problems} × {solutions}", arm, *cost, *quality))
    print_table(("pool", "arm", "completions", "tokens", "seconds", "oracle, %", "validation, %", "test, %"), rows)


def _mean(draws: list[Row], key: str) -> float:
    return fmean(row[key] for row in draws)


def _percentages(draws: list[Row], key: str) -> str:
    known = [100 * row[key] for row in draws if row.get(key) is not None]
    if not known:
        return "–"
    return f"{fmean(known):.1f} ({', '.join(f'{share:.1f}' for share in known)})"


if __name__ == "__main__":
    typer.run(main)
