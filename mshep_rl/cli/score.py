"""`mshep score`."""

import logging
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from mshep_rl import progress
from mshep_rl.cli.arguments import (
    BatchTokens,
    CpuDtypeFlag,
    Dtype,
    RewardModelName,
    Solutions,
    Weights,
    check_records_file,
)
from mshep_rl.cli.console import AsJson, print_figures, printable
from mshep_rl.cli.reading import ColumnFlags, reading_from
from mshep_rl.data import iter_solutions, write_records
from mshep_rl.errors import ConfigError, DataError
from mshep_rl.records import Solution
from mshep_rl.scoring.card import load_card
from mshep_rl.steps import split_steps

logger = logging.getLogger(__name__)

ROWS_AT_ONCE = 2048
SHOWN = 5


def score(
    model: RewardModelName,
    solutions: Solutions,
    out: Annotated[Path | None, typer.Option(help="The JSON Lines file to write.")] = None,
    show: Annotated[
        int | None,
        typer.Option(min=0, help=f"Show so many, coloured by score. With no --out: {SHOWN}, and only they are scored."),
    ] = None,
    skip_too_long: Annotated[
        bool, typer.Option("--skip-too-long", help="Leave a solution past the model's context unscored, and count it.")
    ] = False,
    weights: Weights = None,
    batch_tokens: BatchTokens = None,
    column: ColumnFlags = None,
    as_json: AsJson = False,
    cpu_dtype: CpuDtypeFlag = Dtype.float32,
) -> None:
    """Add a PRM's `step_scores`, or an ORM's `score`, to each solution.

    Example: mshep score runs/lab/prm runs/lab/sample/solutions.jsonl --out scored.jsonl

    Example: mshep score math-shepherd-mistral-7b-prm solutions.jsonl --show 3
    """
    if out:
        check_records_file(out, solutions)
    if as_json and (show or not out):
        raise ConfigError("--json goes with --out, and without --show")
    card, shown = load_card(model, weights), (0 if out else SHOWN) if show is None else show
    reading = reading_from(column, partial(split_steps, rule=card.step_rule))
    # A first pass finds a broken row before the model's time is spent. A pipe can be read only once.
    total = sum(1 for _ in iter_solutions(solutions, reading=reading)) if out and Path(solutions).is_file() else 0
    from mshep_rl.scoring.model import RewardModel, TooLong

    judge, counts = RewardModel(card, batch_tokens, cpu_dtype=cpu_dtype.value), {"solutions": 0, "too_long": 0}

    def scored() -> Iterator[Solution]:
        rows = islice(iter_solutions(solutions, reading=reading), None if out else shown)
        while chunk := list(islice(rows, ROWS_AT_ONCE)):
            progress.report("solutions", counts["solutions"], total)
            try:
                chunk = judge.score_solutions(chunk, skip_too_long=skip_too_long)
            except TooLong as error:
                raise DataError(f"{error}. --skip-too-long leaves such solutions unscored") from None
            for row in chunk:
                counts["solutions"] += 1
                counts["too_long"] += (row.step_scores if card.kind == "prm" else row.score) is None
                if counts["solutions"] <= shown:
                    _show(row, by_step=card.kind == "prm")
                yield row
        progress.report("solutions", total, total)

    write_records(out, scored()) if out else list(scored())
    if counts["too_long"]:
        logger.warning("%(too_long)d of %(solutions)d solutions pass the model's context, and have no score.", counts)
    if out:
        print_figures(counts, as_json)


def _show(row: Solution, by_step: bool) -> None:
    verdict = {True: "right", False: "wrong", None: "not graded"}[row.correct]
    table = Table("score", Column(Text(f"{printable(row.problem)}  ({verdict})"), overflow="fold"))
    scores = dict(enumerate(row.step_scores or [])) if by_step else {len(row.steps) - 1: row.score}
    for index, step in enumerate(row.steps):
        value = scores.get(index)
        colour = "" if value is None else "red" if value < 1 / 3 else "yellow" if value < 2 / 3 else "green"
        table.add_row("" if value is None else f"{value:.3f}", Text(printable(step)), style=colour)
    Console(highlight=False, emoji=False).print(table)
