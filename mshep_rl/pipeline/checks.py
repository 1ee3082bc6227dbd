"""Finds what would otherwise stop a run hours in: by checks before any stage, by a dry run, and by a short trial."""

import math
import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from mshep_rl import config
from mshep_rl.config import RawConfig
from mshep_rl.data import local_file
from mshep_rl.errors import ConfigError, Refusals
from mshep_rl.models.footprint import MAX_CPU_PROCESSES, Footprint, gpu_memory_here, warn_of_shortages
from mshep_rl.pipeline import plan, worker
from mshep_rl.pipeline.advice import Advice, advise
from mshep_rl.pipeline.recipe import Recipe, load_recipe
from mshep_rl.pipeline.run_folder import RunFolder
from mshep_rl.pipeline.stage import TRIAL_FOLDER, Job, Preview, Stage, Tokens
from mshep_rl.pipeline.stage_record import StageRecord, check_inputs
from mshep_rl.pipeline.stages.ppo import PpoStage
from mshep_rl.pipeline.timing import Rate, measured_rates, rate_of
from mshep_rl.runtime import credentials, machine

_TRIAL_STEPS = 8
_TRIAL_ROWS = 128
"""The rows that a trial samples where no batch size is set. A login node must plan the same trial as a GPU does."""


@dataclass(frozen=True)
class StageState:
    """What a dry run says of one stage."""

    status: Literal["done", "to run"]
    reason: str | None
    """Why a stage that was once finished must run again."""
    size: dict[str, int]
    commands: list[str]
    """The command of its own process, then those that it starts."""
    footprint: Footprint | None
    gpus: int
    """The GPUs that it takes at once, or 0 if the plan is not for GPUs."""
    tokens: Tokens | None
    rate: Rate | None
    """How fast it was in the run's trial."""
    advice: Advice | None
    """What to change, if it does not fit the GPU."""

    @property
    def seconds(self) -> float | None:
        """The time that it is likely to take on the trial's device."""
        return self.rate.seconds(self.tokens) if self.rate and self.tokens else None


def check(recipe: Recipe, out: Path, until: str | None = None) -> list[Stage]:
    """Makes every check and writes nothing. Returns the stages that are wanted, finished or not."""
    wanted, _, _ = _check_run(RunFolder(out, recipe), until, dry_run=False)
    return wanted


def dry_run(recipe: Recipe, out: Path, until: str | None = None, gpu_memory: float = 0) -> dict[str, StageState]:
    """Makes every check and writes nothing. Returns what each stage would do, by its name.

    It plans for GPUs of `gpu_memory` bytes each, or else for this machine.
    """
    folder = RunFolder(out, recipe)
    wanted, finished, preview = _check_run(folder, until, dry_run=True, gpu_memory=gpu_memory or gpu_memory_here())
    trial_folder = folder.root / TRIAL_FOLDER
    rates = measured_rates(as_trial(recipe), trial_folder) if trial_folder.is_dir() else {}
    if not recipe.sft:  # Only then does a trial's policy write as the run's will.
        preview.response_tokens = {name: rate.response_tokens for name, rate in rates.items() if rate.response_tokens}
    states = {}
    for stage in wanted:
        preview.sizes[stage.name] = {}
        footprint = tokens = None
        with suppress(ConfigError):  # The hub may not answer, and a finished stage's inputs may be gone.
            preview.sizes[stage.name] = stage.size(preview)
            tokens = stage.tokens(preview)
        with suppress(ConfigError):
            footprint = stage.footprint(preview)
        too_large = footprint and 0 < preview.gpu_memory < footprint.gpu and stage.name not in finished
        job = Job(folder.root, folder.partial(stage.name), for_gpus=preview.gpu_memory > 0)
        worker_command = shlex.join(["python", *worker.command(stage, folder.root, "PORT")])
        states[stage.name] = StageState(
            status="done" if stage.name in finished else "to run",
            reason=_why_again(stage, folder, finished),
            size=preview.sizes[stage.name],
            commands=[worker_command, *stage.commands(job)],
            footprint=footprint,
            gpus=_gpu_count(stage) if preview.gpu_memory and stage.name not in finished else 0,
            tokens=tokens,
            rate=rate_of(stage, rates),
            advice=advise(recipe, stage.name, preview) if too_large else None,
        )
    if not gpu_memory:  # Otherwise the plan is for another machine.
        to_run = {name: own.footprint for name, own in states.items() if own.footprint and name not in finished}
        warn_of_shortages(to_run, folder.root)
    return states


def _gpu_count(stage: Stage) -> int:
    return stage.gpu_count() if isinstance(stage, PpoStage) else max(stage.gpus().values(), default=0)


def _why_again(stage: Stage, folder: RunFolder, finished: set[str]) -> str | None:
    if stage.name in finished or not StageRecord.read(folder.root / stage.name):
        return None
    waits_for = sorted(stage.needs - finished)
    return f"it reads {' and '.join(waits_for)}, which must run first" if waits_for else folder.why_again(stage)


def _check_run(
    folder: RunFolder, until: str | None, dry_run: bool, gpu_memory: float = 0
) -> tuple[list[Stage], set[str], Preview]:
    """Returns the wanted stages, the names of the finished ones, and the preview that the checks have filled."""
    planned = plan.Plan(folder.recipe)
    wanted = plan.until(planned.stages, until)
    finished = set(folder.current(planned.stages))
    wanted = plan.worth_running(wanted, finished, folder.recipe)
    preview = planned.preview(folder.root, finished, dry_run)
    preview.gpu_memory, preview.gpu = gpu_memory, gpu_memory > 0
    with preview.refusals.gathering():
        folder.check()
    for stage in wanted:
        if stage.needs <= finished:
            with preview.refusals.gathering():
                check_inputs(stage, folder.root)
    _check_stages([stage for stage in wanted if stage.name not in finished], preview, folder.root)
    preview.refusals.raise_all()
    return wanted, finished, preview


def _check_stages(stages: Sequence[Stage], preview: Preview, root: Path) -> None:
    """Adds to `preview.refusals` whatever would stop these stages, and decides whether estimates are made for GPUs."""
    refusals = preview.refusals
    needed: dict[str, int] = {}
    for stage in stages:
        _check_inputs_are_safe(stage, stages, root, refusals)
        prefix = f"stages.{stage.name}." if stage.type else ""
        for key in credentials.left_out(stage.model_dump(by_alias=True)):
            refusals.add_for_this_machine(f"a saved recipe holds no secret, so give {prefix}{key} again, as KEY=VALUE")
        with refusals.gathering():
            stage.check(preview)
        with refusals.gathering():
            for setting, count in stage.gpus().items():
                needed[setting] = max(count, needed.get(setting, 0))
    if not needed:
        return
    present = machine.gpu_count()
    too_many = [f"{count} for {setting}" for setting, count in needed.items() if count > present]
    if present and too_many:
        refusals.add_for_this_machine(f"this machine has {present} GPUs, and the recipe needs {', '.join(too_many)}")
    preview.gpu |= present > 0 or (preview.dry_run and max(needed.values()) > MAX_CPU_PROCESSES)


def _check_inputs_are_safe(stage: Stage, to_run: Sequence[Stage], root: Path, refusals: Refusals) -> None:
    """Refuses a run that would write into one of the user's inputs, or move it away."""
    paths = [local_file(name) for names in stage.user_files.values() for name in names]
    for path in paths:
        if path is None or not path.exists():
            continue
        if path.is_dir() and root.is_relative_to(path.resolve()):
            refusals.add(f"--out {root} is inside the input {path}: name another folder")
        for other in to_run:
            if path.resolve().is_relative_to(root / other.name):
                refusals.add(f"the stage {other.name} would replace the input {path}: name another --out")


def as_trial(recipe: Recipe) -> Recipe:
    """Returns the recipe cut to the least work that runs every stage at its real rate, which takes whole batches.

    What decides whether a stage fits and runs stays: models, ranks, workers, lengths, micro-batches and PPO's flags.
    """
    data = recipe.data
    batches = [training.batch_size for training in recipe.trainings.values()]
    rows = max([(recipe.sample.batch_size or _TRIAL_ROWS) * recipe.workers, *batches])
    problems = max(8, math.ceil(rows / min(recipe.sample.n, 4)))
    keys: RawConfig = {
        "trial": True,
        "note": "This was a trial, on a handful of rows. It shows that every stage runs, and its results mean nothing.",
        "ignore_audit": True,  # So few steps of training give no PRM that could be trusted.
        "rounds": min(recipe.rounds, 2),
        "data.train_problems": _at_most(data.train_problems, 8 * problems),
        "data.validation_problems": _at_most(data.validation_problems, problems // 2),
        "data.test_problems": _at_most(data.test_problems, problems // 2),
        "sample.problems": _at_most(recipe.sample.problems, problems),
        "sample.n": min(recipe.sample.n, 4),
        "label.n": min(recipe.label.n, 2),
        "verify.n": min(recipe.verify.n, 16),  # Candidates share their prompt, so fewer would each cost more.
        "ppo.iterations": min(recipe.ppo.iterations, 2),  # The second runs with Adam's state in place.
    }
    # A model that has hardly been tuned may solve nothing.
    keys |= {f"label.{key}": False for key in recipe.label.keys_that_drop_unsolved}
    if recipe.prm:  # Its first steps are bad, which would leave examples far shorter than the run's.
        keys["prm.until_first_bad"] = False
    short = {"steps": _TRIAL_STEPS, "epochs": None, "warmup_steps": 0, "checkpoint_steps": _TRIAL_STEPS // 2}
    keys |= {f"{name}.{key}": value for name in recipe.trainings for key, value in short.items()}
    for section, flags in (("flags", recipe.ppo.flags), ("gpu_flags", recipe.ppo.gpu_flags)):
        if config.flatten(flags).get("algo.dynamic_filtering_enable"):  # It would drop every group of an untuned model.
            keys[f"ppo.{section}.algo.dynamic_filtering_enable"] = False
    return load_recipe(recipe.as_saved(), list(keys.items()))


def _at_most(count: int | None, limit: int) -> int:
    return min(count or limit, limit)
