"""`mshep score`."""

import hashlib
import logging
import uuid
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from mshep_rl.cli.arguments import (
    BatchTokens,
    CpuDtypeFlag,
    Dtype,
    KindFlag,
    ScorerName,
    Solutions,
    Weights,
    check_records_file,
)
from mshep_rl.cli.console import AsJson, print_figures
from mshep_rl.cli.reading import ColumnFlags, reading_from
from mshep_rl.data import Reading, iter_solutions, local_file
from mshep_rl.data.files import json_line
from mshep_rl.data.shards import is_readable_twice
from mshep_rl.errors import ConfigError, DataError, printable
from mshep_rl.records import Solution
from mshep_rl.scoring.loading import describe_scorer, load_scorer
from mshep_rl.scoring.scorer import TooLong
from mshep_rl.scoring.to_file import score_to_file, scorer_identity
from mshep_rl.scoring.windows import for_task
from mshep_rl.tasks import load_task

logger = logging.getLogger(__name__)

SHOWN = 5


def score(
    model: ScorerName,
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
    kind: KindFlag = None,
    task: Annotated[str | None, typer.Option(help="Read the solutions with this task's step rule and checker.")] = None,
) -> None:
    """Add a PRM's `step_scores`, or an ORM's `score`, to each solution. Interrupted, the same command resumes.

    Example: mshep score runs/lab/prm runs/lab/sample/solutions.jsonl --out scored.jsonl

    Example: mshep score my_scorer:score solutions.jsonl --out scored.jsonl

    Example: mshep score math-shepherd-mistral-7b-prm solutions.jsonl --show 3
    """
    if out:
        check_records_file(out, solutions)
    if as_json and (show or not out):
        raise ConfigError("--json goes with --out, and without --show")
    if show is None:
        show = 0 if out else SHOWN
    card, loaded = describe_scorer(model, kind.value if kind else None, weights), load_task(task) if task else None
    card.check(model, card.kind, loaded.step_rule if loaded else None)
    reading = reading_from(column, loaded)
    if card.step_rule and not loaded:
        reading = replace(reading, split=card.split)
    total, digest = _survey(solutions, reading) if out else (0, "")
    plain = load_scorer(model, card.kind, weights=weights, batch_tokens=batch_tokens, cpu_dtype=cpu_dtype.value)
    scorer = for_task(plain, loaded)
    rows = iter_solutions(solutions, reading=reading)
    try:
        if out:
            identity = scorer_identity(model, plain) | {"cpu_dtype": cpu_dtype.value, "input": digest}
            if loaded and loaded.past_context != "error":
                identity["past_context"] = loaded.past_context
            counts = score_to_file(scorer, rows, out, identity, total, skip_too_long)
            shown = list(islice(iter_solutions(out), show)) if show else []
        else:
            shown = scorer.score_solutions(list(islice(rows, show)), skip_too_long=skip_too_long)
    except TooLong as error:
        raise DataError(f"{error}. --skip-too-long leaves such solutions unscored") from None
    finally:
        scorer.close()
    for row in shown:
        _show(row, by_step=card.kind == "prm")
    if out:
        if counts["too_long"]:
            logger.warning(
                "%(too_long)d of %(solutions)d solutions pass the model's context, and have no score.", counts
            )
        print_figures(counts, as_json)


def _survey(source: str, reading: Reading) -> tuple[int, str]:
    """Returns the number of solutions and a digest of them. It finds a broken row before the scorer's time is spent."""
    if (path := local_file(source)) and path.exists() and not is_readable_twice(path):
        return 0, uuid.uuid4().hex  # A pipe can be read only once, so its work is never resumed.
    count, digest = 0, hashlib.sha256()
    for row in iter_solutions(source, reading=reading):
        count += 1
        digest.update(json_line(row.row()).encode())
    return count, digest.hexdigest()[:16]


def _show(row: Solution, by_step: bool) -> None:
    verdict = {True: "right", False: "wrong", None: "not graded"}[row.correct]
    table = Table("score", Column(Text(f"{printable(row.problem)}  ({verdict})"), overflow="fold"))
    scores = dict(enumerate(row.step_scores or [])) if by_step else {len(row.steps) - 1: row.score}
    for index, step in enumerate(row.steps):
        value = scores.get(index)
        colour = "" if value is None else "red" if value < 1 / 3 else "yellow" if value < 2 / 3 else "green"
        table.add_row("" if value is None else f"{value:.3f}", Text(printable(step)), style=colour)
    Console(highlight=False, emoji=False).print(table)
