"""The command `mshep verify`."""

import json
import logging
from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from mshep_rl.cli.arguments import Kind, Solutions, check_records_file
from mshep_rl.cli.console import AsJson, print_table
from mshep_rl.cli.reading import ColumnFlags, reading_from
from mshep_rl.config import RawConfig
from mshep_rl.data import read_solutions, write_records
from mshep_rl.data.convert import check_out_file
from mshep_rl.errors import ConfigError, DataError
from mshep_rl.evaluation import verification
from mshep_rl.evaluation.curve import PLOT_SUFFIXES, CurvePoint, accuracy_curve, save_plot
from mshep_rl.scoring import card
from mshep_rl.tasks import Task, load_task

logger = logging.getLogger(__name__)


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
        if plot.suffix.lower() not in PLOT_SUFFIXES:
            raise ConfigError(f"--plot {plot}: name a .png, .svg or .pdf file")
    loaded = load_task(task) if task else None
    rows = read_solutions(solutions, need_answers=regrade, reading=reading_from(column, loaded))
    verification.refuse_rollouts(rows, solutions)
    if regrade:
        rows = [row.model_copy(update={"correct": None}) for row in rows]
    kinds: list[card.Kind] = [by.value] if by else verification.scored_kinds(rows)
    pools = verification.pools_of(rows, loaded or Task(), kinds, pooling.value if pooling else None)

    if out:
        method = choose or (Method.best_of_n if kinds else Method.self_consistency)
        write_records(out, verification.chosen_solutions(pools, verification.verifier_name(method.value, kinds)))
    graded = _graded_pools(pools, may_lack_gold=out is not None)
    curve = accuracy_curve(graded, draws, seed) if graded else []
    if plot and curve:
        save_plot(curve, plot)
    if as_json:
        metrics = _metrics(curve, len(graded), kinds) if curve else {}
        if out:
            metrics["written"] = len(pools)
        print(json.dumps(metrics))
    elif curve:
        _print_curve(curve, len(graded))


def _graded_pools(pools: list[verification.Pool], may_lack_gold: bool) -> list[verification.Pool]:
    """Returns the pools that an accuracy can cover, and warns of the others or refuses them."""
    ungraded = [pool for pool in pools if not pool.is_graded]
    if ungraded:
        cause = f"{len(ungraded)} of {len(pools)} problems, such as {ungraded[0].candidates[0].id}, have no gold answer"
        if not may_lack_gold:
            raise DataError(f"{cause} and no `correct`. --out FILE writes the chosen solutions without one")
        logger.warning("%s, so no accuracy covers them.", cause)
    return [pool for pool in pools if pool.is_graded]


def _metrics(curve: list[CurvePoint], problems: int, kinds: list[card.Kind]) -> RawConfig:
    """Returns the curve's last point, each method's accuracy there under the first scorer, and the whole curve."""
    last = curve[-1]
    metrics = last.as_json()
    if kinds:
        for method in Method:
            metrics[method.value] = last.accuracies[verification.verifier_name(method.value, kinds)]
    return metrics | {"problems": problems, "against_n": [point.as_json() for point in curve]}


def _print_curve(curve: list[CurvePoint], problems: int) -> None:
    shown = curve[-6:]
    rows = []
    for name, (low, high) in curve[-1].intervals.items():
        percentages = [f"{100 * point.accuracies[name]:.1f}" for point in shown]
        rows.append([name, *percentages, f"{100 * low:.1f}–{100 * high:.1f}"])
    print_table([f"% of {problems}", *(f"N={point.n}" for point in shown), "95% interval"], rows)
