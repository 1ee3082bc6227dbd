"""The flags that say how to read a source, shared by every command that takes one."""

from enum import Enum
from typing import Annotated

import typer

from mshep_rl import config
from mshep_rl.data import Columns, Reading
from mshep_rl.errors import ConfigError
from mshep_rl.tasks import Task


class Neutral(str, Enum):
    """The label for PRM800K's rating 0."""

    good = "good"
    bad = "bad"


SOURCE = "A JSON Lines, JSON, Parquet or CSV file, hub:NAME[:SUBSET]:SPLIT or lab:SPLIT."

ColumnFlags = Annotated[
    list[str] | None,
    typer.Option(
        "--column",
        metavar="FIELD=NAME",
        help=f"The column that holds a field: {', '.join(Columns.model_fields)}. Give it once for each.",
    ),
]
NeutralFlag = Annotated[Neutral, typer.Option(help="The label for PRM800K's rating 0.")]


def reading_from(
    flags: list[str] | None,
    task: Task | None = None,
    neutral: Neutral = Neutral.good,
    *,
    delimiter: str | None = None,
    skip_bad_rows: bool = False,
) -> Reading:
    """Returns the options for reading a source, from a command's `--column` flags and its task."""
    named = _named_columns(flags or [])
    if delimiter == "\\t":
        delimiter = "\t"
    if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
        raise ConfigError(f"--delimiter {delimiter}: give one character, such as ';', or \\t for a tab")
    columns = config.validate(Columns, named, "--column") if named else None
    reading = Reading(columns=columns, neutral=neutral.value, delimiter=delimiter, skip_bad_rows=skip_bad_rows)
    return reading.for_task(task)


def _named_columns(flags: list[str]) -> dict[str, str]:
    """Returns the column's name for each field, from flags of the form FIELD=NAME."""
    named: dict[str, str] = {}
    for flag in flags:
        field, _, name = flag.partition("=")
        if not (field and name):
            raise ConfigError(f"--column {flag}: the form is FIELD=NAME, as in problem=Question")
        if field not in Columns.model_fields:
            raise ConfigError(f"--column {flag}: the field, before the =, is one of {', '.join(Columns.model_fields)}")
        if named.setdefault(field, name) != name:
            raise ConfigError(f"--column {field} is given twice")
    return named
