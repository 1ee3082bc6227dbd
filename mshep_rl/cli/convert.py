"""The command `mshep convert`."""

from dataclasses import replace
from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from mshep_rl import config
from mshep_rl.cli.arguments import SOURCE, ColumnFlags, Neutral, NeutralFlag, reading_from
from mshep_rl.cli.console import AsJson, print_metrics
from mshep_rl.data.convert import convert as convert_source
from mshep_rl.data.formats import WRITABLE_FORMATS
from mshep_rl.tasks import Task, load_task

To = Enum("To", {name: name for name in WRITABLE_FORMATS}, type=str)  # type: ignore[misc]
"""The choices of `--to`, which typer takes as an Enum."""


def convert(
    source: Annotated[str, typer.Argument(metavar="IN", help=SOURCE)],
    out: Annotated[Path, typer.Argument(metavar="OUT", help="A .jsonl, .json or .parquet file.")],
    to: Annotated[To, typer.Option(case_sensitive=False, help="The format to write.")] = To["records"],
    column: ColumnFlags = None,
    task: Annotated[str | None, typer.Option(help="Take the step rule, and OpenRLHF's prompt, from this task.")] = None,
    step_rule: Annotated[
        str | None, typer.Option(help="Cuts whole responses. Default: the task's; else paragraph in a pool, or line.")
    ] = None,
    neutral: NeutralFlag = Neutral.good,
    delimiter: Annotated[str | None, typer.Option(help="Read IN as a table with this between its cells.")] = None,
    need_answers: Annotated[bool, typer.Option("--need-answers", help="A row with no gold answer is bad.")] = False,
    skip_bad_rows: Annotated[bool, typer.Option("--skip-bad-rows", help="Report each bad row, and go on.")] = False,
    as_json: AsJson = False,
) -> None:
    """Convert problems or solutions to records, or to another tool's format. IN's format is known by its keys.

    Example: mshep convert runs/lab/label/labels.jsonl stepwise.jsonl --to trl

    Example: mshep convert mine.csv problems.jsonl --column problem=Exercise --column answer=Key
    """
    loaded = load_task(task) if task else None
    reading = reading_from(column, loaded, neutral, delimiter=delimiter, skip_bad_rows=skip_bad_rows)
    if step_rule:
        reading = replace(reading, split=config.validate(Task, {"step_rule": step_rule}, "--step-rule").split)
    counts = convert_source(source, out.expanduser(), to.value, reading, task=loaded, need_answers=need_answers)
    print_metrics(counts, as_json)
