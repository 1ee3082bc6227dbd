"""`mshep verify`."""

import json
import logging
from enum import Enum
from pathlib import Path
from typing import Annotated, Any

import typer

from mshep_rl import records
from mshep_rl.cli.arguments import Kind, Solutions, check_records_file
from mshep_rl.cli.console import AsJson, print_table
from mshep_rl.cli.reading import ColumnFlags, reading_from
from mshep_rl.data import read_solutions, write_records
from mshep_rl.data.convert import check_out_file
from mshep_rl.errors import ConfigError, DataError
from mshep_rl.evaluation import Pool, Verifier, accuracy_against_n, pools_of
from mshep_rl.evaluation.metrics import with_weights
from mshep_rl.records import Solution, by_problem
from mshep_rl.runtime.atomic import atomic_write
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
        if plot.suffix.lower() not in (".png", ".svg", ".pdf"):
            raise ConfigError(f"--plot {plot}: name a .png, .svg or .pdf file")
    loaded = load_task(task) if task else Task()
    rows = read_solutions(solutions, need_answers=regrade, reading=reading_from(column, loaded if task else None))
    if any((row.model_extra or {}).get("from_rollout") for row in rows):
        raise DataError(
            f"{solutions} has rollouts that labelling added, and may lack the problems that were never solved, so its "
            "accuracies would be wrong. Verify the solutions as they were sampled"
        )
    rows = [row.model_copy(update={"correct": None}) for row in rows] if regrade else rows
    present = {
        "prm": any(row.step_scores is not None for row in rows),
        "orm": any(row.score is not None for row in rows),
    }
    kinds: list[Verifier] = [kind.value for kind in Kind if kind is by or (by is None and present[kind.value])]
    asked: records.Pooling | None = pooling.value if pooling else None
    pools = pools_of(with_weights(rows, kinds, asked), loaded, kinds, asked)
    figures: dict[str, Any] = {}
    if out:
        name = _verifier(choose or (Method.best_of_n if kinds else Method.self_consistency), kinds)
        write_records(out, (_chosen(pool, own, name) for pool, own in zip(pools, by_problem(rows), strict=True)))
    if ungraded := [pool for pool in pools if not pool.is_graded]:
        cause = f"{len(ungraded)} of {len(pools)} problems, such as {ungraded[0].candidates[0].id}, have no gold answer"
        if not out:
            raise DataError(f"{cause} and no `correct`. --out FILE writes the chosen solutions without one")
        logger.warning("%s, so no accuracy covers them.", cause)
    if graded := [pool for pool in pools if pool.is_graded]:
        curve = accuracy_against_n(graded, draws, seed)
        headline = {method.value: curve[-1][_verifier(method, kinds)] for method in Method if kinds}
        figures = curve[-1] | headline | {"problems": len(graded), "against_n": curve}
        if plot:
            from mshep_rl.evaluation.plot import plot_against_n

            with atomic_write(plot) as partial:
                plot_against_n(curve).savefig(partial, format=plot.suffix[1:].lower(), dpi=150)
    if as_json:
        print(json.dumps(figures | ({"written": len(pools)} if out else {})))
    elif graded:
        _print(curve, len(graded))


def _verifier(method: Method, kinds: list[Verifier]) -> str:
    if method is Method.self_consistency:
        return method.value
    if not kinds:
        raise DataError(f"--choose {method.value} needs scores: run `mshep score` first")
    return kinds[0] if method is Method.best_of_n else f"{kinds[0]}_vote"


def _chosen(pool: Pool, as_read: list[Solution], verifier: str) -> Solution:
    """With its scores as they were read, not as they were weighed. Where no candidate states an answer, the first."""
    index = pool.choices()[verifier] or 0
    scores = as_read[index].model_dump(include={"score", "step_scores"}, exclude_unset=True)
    choice = {"chosen_answer": pool.answers[index], "chosen_by": verifier}
    return pool.candidates[index].model_copy(update=scores | choice)


def _print(curve: list[dict[str, Any]], problems: int) -> None:
    last, shown = curve[-1], curve[-6:]
    rows = [
        (name, *(f"{100 * point[name]:.1f}" for point in shown), f"{100 * low:.1f}–{100 * high:.1f}")
        for name, (low, high) in last["intervals"].items()
    ]
    print_table((f"% of {problems}", *(f"N={point['n']}" for point in shown), "95% interval"), rows)
