"""`mshep train-rm`."""

import sys
from contextlib import redirect_stdout
from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from mshep_rl import config
from mshep_rl.cli.arguments import ColumnFlags, ModelName, Neutral, NeutralFlag, Settings, Solutions, reading_from
from mshep_rl.cli.console import AsJson, print_metrics
from mshep_rl.data import iter_solutions
from mshep_rl.runtime.processes import is_first_rank
from mshep_rl.tasks import load_task
from mshep_rl.training.reward_model import train_new_reward_model
from mshep_rl.training.settings import TRAINED_KINDS

TrainedKind = Enum("TrainedKind", {kind: kind for kind in TRAINED_KINDS}, type=str)  # type: ignore[misc]


def train_rm(
    model: ModelName,
    solutions: Solutions,
    out: Annotated[Path, typer.Option(help="The new folder for the reward model. Give it again to resume.")],
    settings: Settings = None,
    task: Annotated[str | None, typer.Option(help="The task whose step rule and prompt the model records.")] = None,
    kind: Annotated[TrainedKind, typer.Option(help="All but prm learn from outcomes alone.")] = TrainedKind["prm"],
    neutral: NeutralFlag = Neutral.good,
    seed: int = 0,
    column: ColumnFlags = None,
    as_json: AsJson = False,
) -> None:
    """Train a process or an outcome reward model from MODEL, on any labelled format.

    Example: mshep train-rm runs/gsm8k/sft runs/gsm8k/label/labels.jsonl lr=5e-5 --task gsm8k --out my-prm

    On several GPUs: torchrun --nproc-per-node 8 -m mshep_rl train-rm MODEL FILE zero_stage=3 --out my-prm
    """
    keys = config.override({}, *settings or [])
    if neutral is Neutral.bad:
        keys = config.override(keys, ("encoding.neutral_is_good", False))
    loaded_task = load_task(task) if task else None
    rows = iter_solutions(solutions, reading=reading_from(column, loaded_task, neutral))
    with redirect_stdout(sys.stderr):  # DeepSpeed logs to standard output, where our metrics go.
        report = dict(train_new_reward_model(model, rows, loaded_task, kind.value, keys, seed, out))
    if is_first_rank():
        print_metrics(report if as_json else config.flatten(report), as_json)
