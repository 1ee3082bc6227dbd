"""The arguments and options that several commands share, and their checks."""

from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from mshep_rl import config
from mshep_rl.cli.console import reserve
from mshep_rl.cli.reading import SOURCE
from mshep_rl.config.validation import SomeConfig
from mshep_rl.data.convert import check_out_file
from mshep_rl.data.rows import DELIMITERS, PARQUET
from mshep_rl.errors import ConfigError

ModelName = Annotated[str, typer.Argument(help="A language model: a folder, a hub name, or its name on a server.")]
Problems = Annotated[str, typer.Argument(help=SOURCE)]
Solutions = Annotated[str, typer.Argument(help="Records, or solutions in any format that `mshep convert` reads.")]
Settings = Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Keys of this stage in a recipe.")]
TaskName = Annotated[str, typer.Option(help="A name in envs/, or a YAML file.")]
ScorerName = Annotated[
    str, typer.Argument(help="A folder, a hub name, a name in reward_models/, a YAML file, a URL or module:function.")
]
Weights = Annotated[str | None, typer.Option(help="A local copy of a released reward model's weights.")]
BatchTokens = Annotated[
    int | None, typer.Option(min=1, help="Padded tokens in a batch. Default: 2048, or on a GPU 16384.")
]
OutFile = Annotated[Path, typer.Option(help="The JSON Lines file to write.")]


class Kind(str, Enum):
    """The kinds of scorer, as an enum, which typer needs for a choice."""

    prm = "prm"
    orm = "orm"


KindFlag = Annotated[Kind | None, typer.Option(help="What a function scores: each step, by default, or the whole.")]


class Dtype(str, Enum):
    """The values of `CpuDtype`, as an enum, which typer needs for a choice."""

    float32 = "float32"
    bfloat16 = "bfloat16"
    auto = "auto"


CpuDtypeFlag = Annotated[
    Dtype, typer.Option(help="What the model computes in on a CPU. auto is bfloat16 where the processor has it.")
]


def settings_from(kind: type[SomeConfig], settings: list[str] | None) -> SomeConfig:
    """Returns the config that a command's KEY=VALUE arguments give."""
    values = config.override({}, *(settings or []))
    return config.validate(kind, values, "settings")


def check_records_file(out: Path, source: str) -> None:
    """Refuses an output file that cannot take records, and reserves one that can."""
    check_out_file(out, source)
    if out.suffix.lower() in (*DELIMITERS, *PARQUET, ".gz"):
        raise ConfigError(f"--out {out}: this command writes JSON Lines, which `mshep convert` can then convert")
    reserve(out)
