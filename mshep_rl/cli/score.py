"""The command `mshep score`."""

from itertools import islice
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from mshep_rl.cli.arguments import (
    BatchTokens,
    ColumnFlags,
    CpuDtypeFlag,
    Dtype,
    KindFlag,
    ScorerName,
    Solutions,
    Weights,
    check_records_file,
    reading_from,
)
from mshep_rl.cli.console import AsJson, print_metrics
from mshep_rl.data import iter_solutions
from mshep_rl.errors import ConfigError, DataError, printable
from mshep_rl.records import Solution
from mshep_rl.scoring.scorer import TooLong
from mshep_rl.scoring.solutions import Scoring, score_in_memory, score_to_file
from mshep_rl.tasks import load_task

SHOWN = 5
_VERDICTS = {True: "right", False: "wrong", None: "not graded"}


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
    scoring = Scoring(
        source=model,
        kind=kind.value if kind else None,
        task=load_task(task) if task else None,
        weights=weights,
        batch_tokens=batch_tokens,
        cpu_dtype=cpu_dtype.value,
    )
    card = scoring.checked_card()
    reading = scoring.reading(card, reading_from(column))
    try:
        if out:
            counts = score_to_file(scoring, solutions, reading, out, skip_too_long)
            shown = list(islice(iter_solutions(out), show)) if show else []
        else:
            shown = score_in_memory(scoring, islice(iter_solutions(solutions, reading=reading), show), skip_too_long)
    except TooLong as error:
        raise DataError(f"{error}. --skip-too-long leaves such solutions unscored") from None
    for solution in shown:
        _print_solution(solution, by_step=card.kind == "prm")
    if out:
        print_metrics(counts, as_json)


def _print_solution(solution: Solution, by_step: bool) -> None:
    """Prints each step beside its score. An ORM's score stands beside the last step."""
    verdict = _VERDICTS[solution.correct]
    opening = solution.first_observation or solution.problem
    table = Table("score", Column(Text(f"{printable(opening)}  ({verdict})"), overflow="fold"))
    scores = dict(enumerate(solution.step_scores or [])) if by_step else {len(solution.steps) - 1: solution.score}
    for index, step in enumerate(solution.steps):
        value = scores.get(index)
        if value is None:
            table.add_row("", Text(printable(step)))
        else:
            table.add_row(f"{value:.3f}", Text(printable(step)), style=_colour(value))
        if solution.turn_observations and solution.turn_observations[index].strip():
            table.add_row("", Text(printable(solution.turn_observations[index].strip())), style="dim")
    Console(highlight=False, emoji=False).print(table)


def _colour(value: float) -> str:
    if value < 1 / 3:
        return "red"
    return "yellow" if value < 2 / 3 else "green"
