"""The arguments and options that several commands share, and their checks."""

from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from mshep_rl import config
from mshep_rl.cli.console import reserve
from mshep_rl.config.settings import SomeConfig
from mshep_rl.data import Columns, Reading
from mshep_rl.data.convert import check_out_file
from mshep_rl.data.sources import DELIMITERS, PARQUET, WORKBOOKS
from mshep_rl.errors import ConfigError
from mshep_rl.tasks import Task


# typer takes a choice only as an enum.
class Kind(str, Enum):
    prm = "prm"
    orm = "orm"


class Neutral(str, Enum):
    good = "good"
    bad = "bad"


class Dtype(str, Enum):
    float32 = "float32"
    bfloat16 = "bfloat16"
    auto = "auto"


SOURCE = "A JSON Lines, JSON, Parquet, CSV or .xlsx file, hub:NAME[:SUBSET]:SPLIT or lab:SPLIT."

ModelName = Annotated[str, typer.Argument(help="A language model: a folder, a hub name, or its name on a server.")]
Problems = Annotated[str, typer.Argument(help=SOURCE)]
Solutions = Annotated[str, typer.Argument(help="Records, or solutions in any format that `mshep convert` reads.")]
Settings = Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Keys of this stage in a recipe.")]
TaskName = Annotated[str, typer.Option(help="A name in envs/, or a YAML file.")]
ScorerName = Annotated[
    str, typer.Argument(help="A folder, a hub name, a name in reward_models/, a YAML file, a URL or module:function.")
]
Weights = Annotated[str | None, typer.Option(help="A local copy of a released reward model's weights.")]
BatchTokens = Annotated[int | None, typer.Option(min=1, help="Tokens in a batch. Default: 2048, or on a GPU 16384.")]
OutFile = Annotated[Path, typer.Option(help="The JSON Lines file to write.")]
ColumnFlags = Annotated[
    list[str] | None,
    typer.Option(
        "--column",
        metavar="FIELD=NAME",
        help=f"The column that holds a field: {', '.join(Columns.model_fields)}. Give it once for each.",
    ),
]
KindFlag = Annotated[Kind | None, typer.Option(help="What a function scores: each step, by default, or the whole.")]
NeutralFlag = Annotated[Neutral, typer.Option(help="The label for PRM800K's rating 0.")]
CpuDtypeFlag = Annotated[
    Dtype, typer.Option(help="What the model computes in on a CPU. auto is bfloat16 where the processor has it.")
]


def settings_from(kind: type[SomeConfig], settings: list[str] | None) -> SomeConfig:
    """Returns the config that a command's KEY=VALUE arguments give."""
    return config.validate(kind, config.override({}, *(settings or [])), "settings")


def check_records_file(out: Path, source: str) -> None:
    """Refuses an output file that cannot take records, and reserves one that can."""
    check_out_file(out, source)
    if out.suffix.lower() in (*DELIMITERS, *PARQUET, *WORKBOOKS, ".gz"):
        raise ConfigError(f"--out {out}: this command writes JSON Lines, which `mshep convert` can then convert")
    reserve(out)


def reading_from(
    flags: list[str] | None,
    task: Task | None = None,
    neutral: Neutral = Neutral.good,
    *,
    delimiter: str | None = None,
    skip_bad_rows: bool = False,
) -> Reading:
    """Returns the options for reading a source, from a command's `--column` flags and its task."""
    named: dict[str, str] = {}
    for flag in flags or []:
        field, _, name = flag.partition("=")
        if not (field and name):
            raise ConfigError(f"--column {flag}: the form is FIELD=NAME, as in problem=Question")
        if field not in Columns.model_fields:
            raise ConfigError(f"--column {flag}: the field, before the =, is one of {', '.join(Columns.model_fields)}")
        if named.setdefault(field, name) != name:
            raise ConfigError(f"--column {field} is given twice")
    if delimiter == "\\t":
        delimiter = "\t"
    if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
        raise ConfigError(f"--delimiter {delimiter}: give one character, such as ';', or \\t for a tab")
    columns = config.validate(Columns, named, "--column") if named else None
    reading = Reading(columns=columns, neutral=neutral.value, delimiter=delimiter, skip_bad_rows=skip_bad_rows)
    return reading.for_task(task)
