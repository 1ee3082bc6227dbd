"""`mshep train-rm`."""

import sys
from contextlib import nullcontext, redirect_stdout
from enum import Enum
from itertools import chain
from pathlib import Path
from typing import Annotated

import typer

from mshep_rl import config
from mshep_rl.cli.arguments import ModelName, Settings, Solutions, settings_from
from mshep_rl.cli.console import AsJson, print_figures
from mshep_rl.cli.reading import ColumnFlags, Neutral, NeutralFlag, reading_from
from mshep_rl.data import iter_solutions
from mshep_rl.runtime.atomic import locked
from mshep_rl.runtime.processes import is_first_rank
from mshep_rl.tasks import load_task
from mshep_rl.training import OrmTraining, PrmTraining
from mshep_rl.training.checkpoints import check_new_or_unfinished


class Trained(str, Enum):
    prm = "prm"
    orm = "orm"
    implicit = "implicit"


def train_rm(
    model: ModelName,
    solutions: Solutions,
    out: Annotated[Path, typer.Option(help="The new folder for the reward model. Give it again to resume.")],
    settings: Settings = None,
    task: Annotated[str | None, typer.Option(help="The task whose step rule and prompt the model records.")] = None,
    kind: Annotated[Trained, typer.Option(help="An implicit PRM learns from outcomes alone.")] = Trained.prm,
    neutral: NeutralFlag = Neutral.good,
    seed: int = 0,
    column: ColumnFlags = None,
    as_json: AsJson = False,
) -> None:
    """Train a process or an outcome reward model from MODEL, on any labelled format.

    Example: mshep train-rm runs/gsm8k/sft runs/gsm8k/label/labels.jsonl lr=5e-5 --task gsm8k --out my-prm

    On several GPUs: torchrun --nproc-per-node 8 -m mshep_rl train-rm MODEL FILE zero_stage=3 --out my-prm
    """
    if neutral is Neutral.bad:  # Last, since `encoding={...}` replaces all that came before it.
        settings = [*(settings or []), "encoding.neutral_is_good=false"]
    if kind is Trained.implicit:
        settings = [*(settings or []), "encoding.readout=implicit"]
    chosen = settings_from(OrmTraining, settings) if kind is Trained.orm else settings_from(PrmTraining, settings)
    check_new_or_unfinished(out)
    loaded = load_task(task) if task else None
    rows = iter_solutions(solutions, reading=reading_from(column, loaded, neutral))
    first = next(rows)  # A wrong file is refused before the model loads.
    from mshep_rl.training.reward_model import train_reward_model

    # DeepSpeed logs to standard output, where our figures go.
    with locked(out.resolve()) if is_first_rank() else nullcontext(), redirect_stdout(sys.stderr):
        report = train_reward_model(model, chain([first], rows), loaded, chosen, seed, out)
    if is_first_rank():
        print_figures(report if as_json else config.flatten(report), as_json)
