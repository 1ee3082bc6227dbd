"""The commands that measure models: `mshep verify`, `mshep evaluate` and `mshep search`."""

import json
import logging
from collections.abc import Mapping
from dataclasses import replace
from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from mshep_rl.cli.arguments import (
    ColumnFlags,
    Kind,
    ModelName,
    Problems,
    ScorerName,
    Settings,
    Solutions,
    TaskName,
    Weights,
    check_records_file,
    reading_from,
    settings_from,
)
from mshep_rl.cli.console import AsJson, print_metrics, print_table
from mshep_rl.data import read_problems, read_solutions, write_records
from mshep_rl.data.convert import check_out_file
from mshep_rl.data.resumable import run_in_memory
from mshep_rl.errors import ConfigError, DataError
from mshep_rl.evaluation.greedy import Greedy, answer_metrics, greedy_work
from mshep_rl.evaluation.processbench import processbench_f1, read_labelled
from mshep_rl.evaluation.search import Search, check_searchable, search_work
from mshep_rl.evaluation.verification import CurvePoint, Pool, accuracy_curve, plot_curve, pools_of, scored_kinds
from mshep_rl.generation import Engine
from mshep_rl.generation.engine import Generators
from mshep_rl.records import Solution, distinct_problems, problems_to_test
from mshep_rl.runtime.files import atomic_write
from mshep_rl.scoring.card import Kind as ScorerKind
from mshep_rl.scoring.solutions import Scoring, score_in_memory
from mshep_rl.tasks import Task, load_task

logger = logging.getLogger(__name__)


Answers = Annotated[Path | None, typer.Option(help="A JSON Lines file for the solutions.")]


class _Evaluate(Greedy):
    engine: Engine = Engine()


class _Search(Search):
    engine: Engine = Engine()


class Pooling(str, Enum):
    min = "min"
    last = "last"
    product = "product"
    mean = "mean"
    sum = "sum"


class Method(str, Enum):
    best_of_n = "best_of_n"
    weighted_vote = "weighted_vote"
    self_consistency = "self_consistency"

    def verifier(self, kinds: list[ScorerKind]) -> str:
        """Returns the name that results give to this method under the first of these kinds of scorer."""
        if self is Method.self_consistency:
            return self.value
        if not kinds:
            raise DataError(f"--choose {self.value} needs scores: run `mshep score` first")
        return kinds[0] if self is Method.best_of_n else f"{kinds[0]}_vote"


def verify(
    solutions: Solutions,
    task: Annotated[str | None, typer.Option(help="Accept only this task's form of final answer.")] = None,
    by: Annotated[
        Kind | None, typer.Option(help="Use only these scores. Default: the PRM's first, and the ORM's.")
    ] = None,
    pooling: Annotated[
        Pooling | None,
        typer.Option(help="From a solution's step scores to its score. Default: as its scorer recorded, or else min."),
    ] = None,
    draws: Annotated[int, typer.Option(min=1, max=10_000, help="Random subsets for each N below the whole pool.")] = 20,
    plot: Annotated[Path | None, typer.Option(help="Draw accuracy against N in this .png, .svg or .pdf.")] = None,
    out: Annotated[
        Path | None, typer.Option(help="Write each problem's chosen solution. No gold answer is needed.")
    ] = None,
    choose: Annotated[
        Method | None, typer.Option(help="For --out. Default: best_of_n, or with no scores the vote.")
    ] = None,
    regrade: Annotated[bool, typer.Option("--regrade", help="Grade again where a row says `correct`.")] = False,
    seed: int = 0,
    column: ColumnFlags = None,
    as_json: AsJson = False,
) -> None:
    """Report how often voting and best-of-N choose a right answer. Rows with one id are one problem's candidates.

    Example: mshep verify runs/lab/verify/test.jsonl --plot best-of-n.png
    """
    if out:
        check_records_file(out, solutions)
    elif choose:
        raise ConfigError("--choose says which solutions --out FILE gets")
    if plot:
        check_out_file(plot, solutions)
        if plot.suffix.lower() not in (".png", ".svg", ".pdf"):
            raise ConfigError(f"--plot {plot}: name a .png, .svg or .pdf file")
    loaded = load_task(task) if task else None
    rows = read_solutions(solutions, need_answers=regrade, reading=reading_from(column, loaded))
    if any((row.model_extra or {}).get("from_rollout") for row in rows):
        raise DataError(
            f"{solutions} has rollouts that labelling added, and may lack the problems that were never solved, so its "
            "accuracies would be wrong. Verify the solutions as they were sampled"
        )
    if regrade and any(row.is_episode for row in rows):
        raise DataError(f"--regrade reads final answers, but {solutions} has episodes, which their environment graded")
    if regrade:
        rows = [row.model_copy(update={"correct": None}) for row in rows]
    kinds: list[ScorerKind] = [by.value] if by else scored_kinds(rows)
    pools = pools_of(rows, loaded or Task(), kinds, pooling.value if pooling else None)

    if out:
        method = choose or (Method.best_of_n if kinds else Method.self_consistency)
        verifier = method.verifier(kinds)
        write_records(out, [_chosen(pool, verifier) for pool in pools])
    graded = _graded_pools(pools, may_lack_gold=out is not None)
    curve = accuracy_curve(graded, draws, seed) if graded else []
    if plot and curve:
        with atomic_write(plot) as partial:
            plot_curve(curve).savefig(partial, format=plot.suffix[1:].lower(), dpi=150)
    if as_json:
        metrics = _curve_metrics(curve, len(graded), kinds) if curve else {}
        if out:
            metrics["written"] = len(pools)
        print(json.dumps(metrics))
    elif curve:
        _print_curve(curve, len(graded))


def _chosen(pool: Pool, verifier: str) -> Solution:
    index = pool.chosen(verifier)
    return pool.candidates[index].model_copy(update={"chosen_answer": pool.answers[index], "chosen_by": verifier})


def _graded_pools(pools: list[Pool], may_lack_gold: bool) -> list[Pool]:
    """Returns the pools that an accuracy can cover, and warns of the others or refuses them."""
    ungraded = [pool for pool in pools if not pool.is_graded]
    if ungraded:
        cause = f"{len(ungraded)} of {len(pools)} problems, such as {ungraded[0].candidates[0].id}, have no gold answer"
        if not may_lack_gold:
            raise DataError(f"{cause} and no `correct`. --out FILE writes the chosen solutions without one")
        logger.warning("%s, so no accuracy covers them.", cause)
    return [pool for pool in pools if pool.is_graded]


def _curve_metrics(curve: list[CurvePoint], problems: int, kinds: list[ScorerKind]) -> dict[str, object]:
    """Returns the curve's last point, each method's accuracy there under the first scorer, and the whole curve."""
    last = curve[-1]
    methods = {method.value: last.accuracies[method.verifier(kinds)] for method in Method} if kinds else {}
    return {**last.as_json(), **methods, "problems": problems, "against_n": [point.as_json() for point in curve]}


def _print_curve(curve: list[CurvePoint], problems: int) -> None:
    shown = curve[-6:]
    rows = []
    for name, (low, high) in curve[-1].intervals.items():
        percentages = [f"{100 * point.accuracies[name]:.1f}" for point in shown]
        rows.append([name, *percentages, f"{100 * low:.1f}–{100 * high:.1f}"])
    print_table([f"% of {problems}", *(f"N={point.n}" for point in shown), "95% interval"], rows)


def evaluate(
    model: Annotated[str, typer.Argument(help="A policy, with --task; else a PRM.")],
    source: Annotated[str, typer.Argument(help="Problems for a policy; solutions with labelled steps for a PRM.")],
    settings: Settings = None,
    task: Annotated[str | None, typer.Option(help="The policy's task: a name in envs/, or a YAML file.")] = None,
    threshold: Annotated[
        float | None,
        typer.Option(help="A step below it is wrong. Default: 0.5 for a step's probability, else the best for F1."),
    ] = None,
    fit_on: Annotated[
        str | None, typer.Option(metavar="SOURCE", help="Take the threshold with the best F1 on this other split.")
    ] = None,
    weights: Weights = None,
    out: Answers = None,
    column: ColumnFlags = None,
    as_json: AsJson = False,
) -> None:
    """Report a policy's greedy accuracy, or a PRM's ProcessBench F1.

    Example: mshep evaluate runs/lab/ppo lab:test max_new_tokens=64 --task lab

    Example: mshep evaluate my-prm processbench_gsm8k.json --threshold 0.5

    Example: mshep evaluate my-prm processbench_math.json --fit-on processbench_gsm8k.json
    """
    if out:
        check_out_file(out, fit_on or source)
        check_records_file(out, source)
    metrics: Mapping[str, object]
    if task:
        if weights or fit_on or threshold is not None:
            raise ConfigError("--fit-on, --threshold and --weights are for a PRM, which takes no --task")
        chosen = settings_from(_Evaluate, settings)
        generators = Generators([model], load_task(task), chosen.engine)
        problems = read_problems(source, need_answers=True, reading=reading_from(column, generators.task))
        rows, _ = run_in_memory(greedy_work(generators, problems_to_test(problems, source), chosen))
        metrics = answer_metrics(rows)
    else:
        scoring = Scoring(model, weights=weights)
        try:
            card = scoring.checked_card()
        except ConfigError as error:
            raise ConfigError(f"{error}. To evaluate a policy, give its --task") from None
        if card.kind != "prm" or settings:
            raise ConfigError("with no --task, MODEL must be a PRM, and takes no KEY=VALUE")
        if fit_on and threshold is not None:
            raise ConfigError("give --threshold or --fit-on, not both")
        rows = read_labelled(source, reading_from(column))
        to_fit = read_labelled(fit_on, reading_from(column)) if fit_on else []
        scored = score_in_memory(scoring, rows + to_fit)
        rows, to_fit = scored[: len(rows)], scored[len(rows) :]
        f1 = processbench_f1(rows, threshold, card.pooling, to_fit)
        metrics = {**f1, "threshold_fitted_on": fit_on or (source if f1["threshold_fitted"] else None)}
    if out:
        write_records(out, rows)
    print_metrics(metrics, as_json)


def search(
    model: ModelName,
    prm: ScorerName,
    problems: Problems,
    task: TaskName,
    settings: Settings = None,
    weights: Weights = None,
    out: Answers = None,
    seed: int = 0,
    column: ColumnFlags = None,
    as_json: AsJson = False,
) -> None:
    """Solve each problem by beam search: MODEL proposes steps, and PRM keeps the best.

    Example: mshep search runs/lab/sft runs/lab/prm lab:test beams=2 branches=4 max_new_tokens=64 --task lab
    """
    chosen = settings_from(_Search, settings)
    generators = Generators([model], load_task(task), chosen.engine)
    check_searchable(generators.task)
    scoring = Scoring(prm, "prm", generators.task, weights=weights)
    generators = replace(generators, task=scoring.checked_card().fitted(generators.task))
    if out:
        check_records_file(out, problems)
    rows = read_problems(problems, need_answers=not out, reading=reading_from(column, generators.task))
    beams, _ = run_in_memory(search_work(generators, scoring, problems_to_test(rows, problems), chosen, seed))
    best = distinct_problems(beams)  # Each problem's best beam comes first.
    if out:
        write_records(out, best)
    generated_tokens = sum(solution.row()["generated_tokens"] for solution in best)
    print_metrics({**answer_metrics(best), "generated_tokens": generated_tokens}, as_json)
