"""Runs a recipe's stages that are not done yet."""

import logging
import shlex
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mshep_rl.config import user_code
from mshep_rl.data import write_json
from mshep_rl.data.files import follow_jsonl
from mshep_rl.errors import RunError
from mshep_rl.models.footprint import Footprint, warn_of_shortages
from mshep_rl.pipeline import checks, plan
from mshep_rl.pipeline.fingerprints import check_inputs
from mshep_rl.pipeline.gpus import GpuPool
from mshep_rl.pipeline.preview import Preview
from mshep_rl.pipeline.receipts import Receipt, read_receipt
from mshep_rl.pipeline.recipe import Recipe
from mshep_rl.pipeline.results import RESULTS_FILE, collect
from mshep_rl.pipeline.run_folder import RunFolder
from mshep_rl.pipeline.stage import Job, Stage
from mshep_rl.pipeline.worker import EVENTS_FILE
from mshep_rl.runtime import machine, progress
from mshep_rl.runtime.files import full_disk
from mshep_rl.runtime.processes import log_tail, supervised, torchrun

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ArmContext:
    """What a run is told when it is one arm of an ablation."""

    name: str = ""
    siblings: Sequence[Path] = ()
    """Run folders whose stages it may take."""
    stop: threading.Event = field(default_factory=threading.Event)


Company = ArmContext  # The name under which `run` first took it.


@dataclass(frozen=True)
class StageState:
    """What a dry run says of one stage."""

    done: bool
    reason: str | None
    """Why a stage that was once finished must run again."""
    size: dict[str, int]
    commands: list[str]
    """Its own process, then those that it starts."""
    footprint: Footprint | None = None


def check(recipe: Recipe, out: Path, until: str | None = None) -> list[Stage]:
    """Makes every check and writes nothing. Returns the stages that are wanted, finished or not."""
    return _checked(recipe, out, until, dry_run=False)[0]


def dry_run(recipe: Recipe, out: Path, until: str | None = None) -> dict[str, StageState]:
    """Makes every check and writes nothing. Returns what each stage would do."""
    wanted, finished, preview = _checked(recipe, out, until, dry_run=True)
    folder, footprints, states = RunFolder(out, recipe), checks.measure_stages(wanted, preview), {}
    warn_of_shortages({name: own for name, own in footprints.items() if name not in finished}, folder.root)
    for stage in wanted:
        reason = None
        if stage.name not in finished and read_receipt(folder.root / stage.name):
            waits_for = sorted(stage.needs - finished)
            reason = (
                f"it reads {' and '.join(waits_for)}, which must run first" if waits_for else folder.why_again(stage)
            )
        own = shlex.join(["python", *_command(stage, folder.root, "PORT")])
        started = stage.commands(Job(folder.root, folder.partial(stage.name)))
        states[stage.name] = StageState(
            stage.name in finished, reason, preview.sizes[stage.name], [own, *started], footprints.get(stage.name)
        )
    return states


def _checked(recipe: Recipe, out: Path, until: str | None, dry_run: bool) -> tuple[list[Stage], set[str], Preview]:
    planned, folder = plan.Plan(recipe), RunFolder(out, recipe)
    wanted = plan.until(planned.stages, until)
    finished = set(folder.current(planned.stages))
    wanted = plan.worth_running(wanted, finished)
    preview = planned.preview(folder.root, finished, dry_run)
    with preview.refusals.gathering():
        folder.check()
    for stage in wanted:
        if stage.needs <= finished:
            with preview.refusals.gathering():
                check_inputs(stage, folder.root)
    checks.check_stages([stage for stage in wanted if stage.name not in finished], preview, folder.root)
    preview.refusals.raise_all()
    return wanted, finished, preview


def _command(stage: Stage, root: Path, port: str | None = None) -> list[str]:
    worker = ["-m", "mshep_rl.pipeline.worker", str(root), stage.name]
    return [*torchrun(stage.torchrun_ranks, port), *worker] if stage.torchrun_ranks else worker


def run(recipe: Recipe, out: Path, until: str | None = None, company: ArmContext | None = None) -> dict[str, Any]:
    """Returns what it writes to results.json."""
    arm = company or ArmContext()
    waiting = list(check(recipe, out, until))
    planned, folder = plan.plan(recipe), RunFolder(out, recipe)
    titles = {
        stage.name: f"{arm.name}[{number}/{len(waiting)}] {stage.name}" for number, stage in enumerate(waiting, 1)
    }
    running: list[_Running] = []
    done = {stage.name for stage in planned} - titles.keys()  # No stage waits for one that is left out.
    gpus = GpuPool(recipe.jobs)

    def save_results() -> dict[str, Any]:
        results = collect(folder.current(planned), recipe)
        write_json(folder.root / RESULTS_FILE, results)
        return results

    with folder.opened(), ExitStack() as stack:
        if recipe.defaults == 1 and not arm.name:
            logger.info("This run keeps an earlier release's defaults. CHANGELOG.md says what has changed since.")
        save_results()  # Figures from other settings must not stand beside the new config.yaml.
        while waiting or running:
            ready = [stage for stage in waiting if {*stage.needs, *stage.after} <= done and gpus.has_room(stage)]
            if ready and len(running) < recipe.jobs:
                stage = ready[0]
                waiting.remove(stage)
                if folder.reuse(stage, arm.siblings):
                    if not arm.name:
                        logger.info("%s: already done", titles[stage.name])
                    done.add(stage.name)
                    continue
                _check_reports([other for other in planned if other.name in stage.after], folder)
                if reason := folder.why_again(stage):
                    logger.info("%s: runs again, because %s", titles[stage.name], reason)
                running.append(_Running(stage, titles[stage.name], folder, stack, gpus.take(stage)))
                continue
            if arm.stop.wait(0.1):
                raise RunError("interrupted")
            for finished in [job for job in running if job.poll()]:
                running.remove(finished)
                gpus.give_back(finished.name)
                done.add(finished.name)
                save_results()
        return save_results()


def _check_reports(awaited: Sequence[Stage], folder: RunFolder) -> None:
    for stage in awaited:
        if receipt := read_receipt(folder.root / stage.name):
            stage.check_report(receipt["report"])


class _Running:
    """A stage's worker process, whose events become our log records."""

    def __init__(
        self, stage: Stage, title: str, folder: RunFolder, owner: ExitStack, variables: dict[str, str]
    ) -> None:
        self.name, self._title, self._folder = stage.name, title, folder
        self._started = time.monotonic()
        self._receipt: Receipt = {"warnings": []}
        self._error: str | None = None
        self._log = folder.root / "logs" / f"{stage.name}.log"
        self._settings = folder.begin(stage)
        (folder.partial(stage.name) / EVENTS_FILE).unlink(missing_ok=True)
        self._new_events = follow_jsonl(folder.partial(stage.name) / EVENTS_FILE)
        env = user_code.search_path() | folder.secrets | variables | {"PATH": machine.path_with_our_programs()}
        if threads := folder.recipe.threads:
            env |= {"OMP_NUM_THREADS": str(threads), "TOKENIZERS_PARALLELISM": "false"}
        self._stack = owner.enter_context(ExitStack())
        command = _command(stage, folder.root)
        self._process = self._stack.enter_context(supervised(command, self._log, env=env))
        progress.report("loading", 0, 1, title)

    def poll(self) -> bool:
        """Passes new events on. True once the stage is finished and saved."""
        status = self._process.poll()
        for event in self._new_events():
            self._handle(event)
        if status is None:
            return False
        self._stack.close()
        progress.close(self._title)
        if status or "report" not in self._receipt:
            cause = self._error or f"its process ended with status {status}:\n{log_tail(self._log)}"
            cause = full_disk(self._folder.root, "" if self._error else cause) or cause
            raise RunError(f"the stage {self.name} failed: {cause}")
        seconds = round(time.monotonic() - self._started, 1)
        aside = self._folder.finish(self.name, self._settings, self._receipt | {"seconds": seconds})
        logger.info("%s: done in %.0f s%s", self._title, seconds, f"; the earlier one is in {aside}" if aside else "")
        return True

    def _handle(self, event: dict[str, Any]) -> None:
        match event:
            case {"progress": [what, done, total, _]}:
                progress.report(what, done, total, self._title)
            case {"info": message}:
                logger.info("%s: %s", self._title, message)
            case {"warning": message}:
                logger.warning("%s: %s", self._title, message)
                self._receipt["warnings"].append(message)
            case {"error": message}:
                self._error = message
            case {"report": report}:
                self._receipt["report"] = report
