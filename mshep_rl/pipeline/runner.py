"""Runs those of a recipe's stages that are not done yet, each in a worker process."""

import logging
import os
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from mshep_rl.config import user_code
from mshep_rl.data import write_json
from mshep_rl.data.files import follow_jsonl
from mshep_rl.errors import RunError
from mshep_rl.pipeline import checks, worker
from mshep_rl.pipeline.plan import plan
from mshep_rl.pipeline.recipe import Recipe
from mshep_rl.pipeline.results import RESULTS_FILE, Run, collect, load_run
from mshep_rl.pipeline.run_folder import RunFolder
from mshep_rl.pipeline.stage import Stage
from mshep_rl.pipeline.stage_record import StageRecord
from mshep_rl.runtime import credentials, machine, progress
from mshep_rl.runtime.files import full_disk
from mshep_rl.runtime.processes import log_tail, supervised

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class ArmContext:
    """What a run is told when it is one arm of an ablation."""

    name: str = ""
    title: str = ""
    """What comes before each of its messages."""
    siblings: Sequence[Path] = ()
    """The run folders whose stages it may take."""
    stop: threading.Event = field(default_factory=threading.Event)
    """The event that interrupts it."""


def run(recipe: Recipe, out: Path, until: str | None = None, arm: ArmContext | None = None) -> Run:
    """Checks the run, finishes its stages up to the one named `until`, and returns its results."""
    wanted = checks.check(recipe, out, until)
    folder = RunFolder(out, recipe)
    with folder.opened():
        if recipe.defaults == 1 and arm is None:
            logger.info("This run keeps an earlier release's defaults. CHANGELOG.md says what has changed since.")
        _save_results(folder)  # Results of other settings must not stand beside the new config.yaml.
        with ExitStack() as processes:
            _run_stages(wanted, folder, arm or ArmContext(), processes)
        _save_results(folder)
        return load_run(folder.root)


def _run_stages(wanted: list[Stage], folder: RunFolder, arm: ArmContext, processes: ExitStack) -> None:
    """Reuses or starts each stage, once the stages that it waits for are done and a job and enough GPUs are free."""
    waiting = list(wanted)
    running: list[_WorkerProcess] = []
    gpus = GpuPool(folder.recipe.jobs)
    while waiting or running:
        unfinished = {stage.name for stage in waiting} | {process.name for process in running}
        ready = [stage for stage in waiting if unfinished.isdisjoint({*stage.needs, *stage.after})]
        stage = next(filter(gpus.has_room, ready), None)
        if stage and len(running) < folder.recipe.jobs:
            waiting.remove(stage)
            title = f"{arm.title} [{wanted.index(stage) + 1}/{len(wanted)}] {stage.name}".lstrip()
            if not folder.reuse(stage, arm.siblings):
                _check_reports_before(stage, wanted, folder)
                reason = folder.why_again(stage)
                if reason:
                    logger.info("%s: runs again, because %s", title, reason)
                running.append(_WorkerProcess(stage, title, arm.name, folder, processes, gpus.take(stage)))
            elif not arm.name:
                logger.info("%s: already done", title)
            continue
        if arm.stop.wait(_POLL_SECONDS):
            raise RunError("interrupted")
        for finished in [process for process in running if process.poll()]:
            running.remove(finished)
            gpus.give_back(finished.name)
            _save_results(folder)


def _check_reports_before(stage: Stage, wanted: list[Stage], folder: RunFolder) -> None:
    """Lets each stage that this one waits for stop the run, as the audit may before PPO."""
    for earlier in wanted:
        record = StageRecord.read(folder.root / earlier.name) if earlier.name in stage.after else None
        if record:
            earlier.check_report(record.report)


def _save_results(folder: RunFolder) -> None:
    write_json(folder.root / RESULTS_FILE, collect(folder.current(plan(folder.recipe)), folder.recipe))


class _WorkerProcess:
    """A stage's running worker, whose events become our log records."""

    def __init__(
        self, stage: Stage, title: str, arm: str, folder: RunFolder, owner: ExitStack, gpu_variables: dict[str, str]
    ) -> None:
        """Starts the worker. It is ended when `owner` closes, if it has not finished by then."""
        self.name = stage.name
        self._title = title
        self._arm = arm
        self._folder = folder
        self._started = time.monotonic()
        self._error: str | None = None
        self._log = folder.root / "logs" / f"{stage.name}.log"
        self._settings = folder.begin(stage)
        events_file = folder.partial(stage.name) / worker.EVENTS_FILE
        events_file.unlink(missing_ok=True)
        self._new_events = follow_jsonl(events_file)
        env = _environment(folder.recipe) | gpu_variables
        self._stack = owner.enter_context(ExitStack())
        self._process = self._stack.enter_context(supervised(worker.command(stage, folder.root), self._log, env=env))
        progress.report("loading", 0, 1, title)

    def poll(self) -> bool:
        """Passes new events on, and says whether the stage is now finished and saved."""
        status = self._process.poll()
        self._pass_on_events()
        if status is None:
            return False
        self._stack.close()
        progress.close(self._title)
        outcome = worker.read_outcome(self._folder.partial(self.name))
        if status != 0 or outcome is None:
            raise RunError(f"the stage {self.name} failed: {self._cause_of_failure(status)}")
        seconds = time.monotonic() - self._started
        outcome = outcome.model_copy(update={"device": _device()})
        superseded = self._folder.finish(self.name, self._settings, outcome, seconds)
        note = f"; the earlier one is in {superseded}" if superseded else ""
        logger.info("%s: done in %.0f s%s", self._title, seconds, note)
        return True

    def _pass_on_events(self) -> None:
        for event in self._new_events():
            match event:
                case {"progress": [what, done, total, _]}:
                    progress.report(what, done, total, self._title)
                case {"info": message}:
                    logger.info("%s: %s", self._title, message)
                case {"warning": message}:
                    progress.pass_on_warning(self._title, message, self._arm)
                case {"error": message}:
                    self._error = message

    def _cause_of_failure(self, status: int) -> str:
        """Returns the worker's own error, or else the end of its log. A full disk explains either one better."""
        if self._error:
            return full_disk(self._folder.root, "") or self._error
        crash = f"its process ended with status {status}:\n{log_tail(self._log)}"
        return full_disk(self._folder.root, crash) or crash


def _device() -> str:
    """Returns the name of what the stages run on."""
    import torch

    return str(torch.cuda.get_device_name()) if torch.cuda.is_available() else f"a CPU with {os.cpu_count()} cores"


def _environment(recipe: Recipe) -> dict[str, str]:
    """Returns a worker's variables. They hold the secrets that its saved recipe leaves out."""
    env = user_code.search_path() | credentials.handed_on(recipe.as_saved())
    env["PATH"] = machine.path_with_our_programs()
    if recipe.threads:
        env |= {"OMP_NUM_THREADS": str(recipe.threads), "TOKENIZERS_PARALLELISM": "false"}
    return env


class GpuPool:
    """Gives different GPUs to the stages that run side by side."""

    def __init__(self, jobs: int) -> None:
        count = machine.gpu_count() if jobs > 1 else 0  # With one job at a time, there is nothing to share out.
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        self._all = visible.split(",")[:count] if visible else [str(number) for number in range(count)]
        self._held: dict[str, list[str]] = {}

    def has_room(self, stage: Stage) -> bool:
        return self._wanted(stage) <= len(self._free())

    def take(self, stage: Stage) -> dict[str, str]:
        """Holds GPUs for the stage, and returns the variables that show its process only those."""
        self._held[stage.name] = self._free()[: self._wanted(stage)]
        return {"CUDA_VISIBLE_DEVICES": ",".join(self._held[stage.name])} if self._all else {}

    def give_back(self, name: str) -> None:
        del self._held[name]

    def _wanted(self, stage: Stage) -> int:
        asked = max(stage.gpus().values(), default=len(self._all)) if self._all else 0
        return min(asked, len(self._all))

    def _free(self) -> list[str]:
        return [gpu for gpu in self._all if not any(gpu in held for held in self._held.values())]
