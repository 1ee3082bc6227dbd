"""Prints what a dry run of a recipe has found. Every line but the commands is a shell's comment."""

import json
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING

from mshep_rl.cli.console import describe_size, print_text
from mshep_rl.config import RawConfig
from mshep_rl.runtime import credentials

if TYPE_CHECKING:
    from mshep_rl.pipeline.checks import StageState

Stages = dict[str, "StageState"]


def print_stages(stages: Stages) -> None:
    for name, stage in stages.items():
        again = f" again, because {stage.reason}" if stage.reason else ""
        print_text(f"# {name}: {stage.status}{again}")
        if stage.size:
            print(f"# size: {describe_size(stage.size)}")
        if _tokens(stage):
            print(f"# tokens: about {describe_size(_tokens(stage))}")
        if stage.footprint and (stage.footprint.host or stage.footprint.gpu):
            print(f"# estimate: {stage.footprint}")
        own, *started = stage.commands
        print_text(own)
        if started:
            print_text("\n".join(["# which starts:", *started]))


def print_fit(stages: Stages, gpu_gib: float | None) -> None:
    """Prints what to change in each stage that is too large for the GPU. `gpu_gib` is None for this machine's."""
    from mshep_rl.models.footprint import GIB

    card = f"{gpu_gib:g} GiB" if gpu_gib else "this machine's GPUs"
    gpus = max(stage.gpus for stage in stages.values())
    if gpus > 1:
        print(f"# These estimates are for {gpus} GPUs.")
    advised = {name: stage.advice for name, stage in stages.items() if stage.advice}
    for name, advice in advised.items():
        needs = f"{advice.gpu / GIB:,.1f} GiB on each GPU"
        if advice.fits:
            keys = " ".join(f"{key}={str(value).lower()}" for key, value in advice.keys.items())
            print(f"# {name} does not fit {card}. To lower it to {needs}, add: {keys}")
        else:
            remedy = "Use a smaller model or larger GPUs"
            print(f"# {name} does not fit {card}, and lowering its settings would still leave {needs}. {remedy}.")
    unknown = [name for name, stage in stages.items() if not stage.footprint and stage.status != "done"]
    if gpu_gib and unknown:
        print(f"# These stages have no estimate, since a model or a data set did not load: {', '.join(unknown)}.")
    elif gpu_gib and not advised:
        print(f"# Every stage fits {card}, by these estimates.")


def print_times(stages: Stages, trial: Path) -> None:
    """Prints the time of each stage that is still to run, at the rates of the trial in the folder `trial`."""
    to_run = {name: stage for name, stage in stages.items() if stage.status != "done"}
    times = {name: stage.seconds for name, stage in to_run.items() if stage.seconds is not None}
    for name, stage in to_run.items():
        if stage.rate and name in times:
            start_up = f"{_clock(stage.rate.start_up)} of it to start up"
            print(f"# time of {name}: about {_clock(times[name])}, {start_up}, measured on {stage.rate.device}")
    if times:
        print(f"# time in all: about {_clock(sum(times.values()))}, one stage after another")
    untimed = [name for name in to_run if name not in times]
    if untimed and trial.is_dir():
        print_text(f"# No time for {', '.join(untimed)}. A built-in stage gets one from a new trial: delete {trial}.")


def print_as_json(stages: Stages) -> None:
    plan = {
        **{name: stage.status for name, stage in stages.items()},
        "commands": {name: stage.commands for name, stage in stages.items()},
        "sizes": {name: stage.size for name, stage in stages.items()},
        "estimates": {name: _estimates(stage) for name, stage in stages.items() if stage.footprint},
        "reasons": {name: stage.reason for name, stage in stages.items() if stage.reason},
    }
    print(json.dumps(credentials.redacted(plan)))


def _estimates(stage: "StageState") -> RawConfig:
    estimates: RawConfig = stage.footprint.in_gib() if stage.footprint else {}
    if _tokens(stage):
        estimates["tokens"] = _tokens(stage)
    if stage.rate and stage.seconds is not None:
        estimates |= {"seconds": round(stage.seconds, 1), "measured_on": stage.rate.device}
    if stage.advice:
        estimates["would_fit_with"] = stage.advice.keys if stage.advice.fits else None
    return estimates


def _tokens(stage: "StageState") -> dict[str, int]:
    """Returns each kind of token that the stage has, rounded to two figures."""
    counts = stage.tokens._asdict() if stage.tokens else {}
    return {kind: round(float(f"{count:.2g}")) for kind, count in counts.items() if count}


def _clock(seconds: float) -> timedelta:
    return timedelta(seconds=round(seconds))
