"""Runs one stage: `python -m mshep_rl.pipeline.worker RUN_FOLDER STAGE`.

Each stage has a process of its own, so that its memory, on a GPU too, is free for the next one. It talks to the runner
through a file of events, each with one of the keys `progress`, `info`, `warning`, `error` and `report`.
An event of progress also has the time `at` which it was made.
"""

import json
import logging
import os
import sys
import time
from collections import defaultdict
from contextlib import nullcontext
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import TextIO

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from mshep_rl.config import RawConfig, user_code
from mshep_rl.data.files import follow_jsonl
from mshep_rl.errors import MshepError
from mshep_rl.pipeline.plan import plan
from mshep_rl.pipeline.recipe import STAGE_RECIPE_FILE, load_recipe
from mshep_rl.pipeline.results import Outcome, Report
from mshep_rl.pipeline.stage import Job, Stage
from mshep_rl.runtime import credentials
from mshep_rl.runtime.processes import interrupt_on_termination, is_first_rank, torchrun

EVENTS_FILE = ".events.jsonl"
_EVEN_STEPS = ("training steps", "iterations")
"""The progress that comes in steps of equal work."""


def command(stage: Stage, root: Path, port: str | None = None) -> list[str]:
    """Returns the arguments with which Python starts the stage's worker. `port` is torchrun's."""
    arguments = ["-m", "mshep_rl.pipeline.worker", str(root), stage.name]
    if stage.torchrun_ranks:
        return [*torchrun(stage.torchrun_ranks, port), *arguments]
    return arguments


def main(root: str, name: str) -> int:
    """Runs the stage under the recipe in its folder, and returns the process's exit status."""
    interrupt_on_termination()
    job = Job(root=Path(root), out=Path(root) / f"{name}.partial")
    recipe = load_recipe(job.out / STAGE_RECIPE_FILE)
    stage = next(stage for stage in plan(recipe) if stage.name == name)
    events_file = job.out / EVENTS_FILE if is_first_rank() else Path(os.devnull)
    with events_file.open("w", encoding="utf-8") as file:
        events = _EventWriter(file)
        logger = logging.getLogger("mshep_rl")
        logger.setLevel(logging.DEBUG)
        logger.addHandler(events)
        logger.propagate = False
        try:
            events.send(report=run_stage(stage, job))
        except MshepError as error:
            events.send(error=str(error))
            print(error, file=sys.stderr)  # Only the first rank's events are kept, but every rank has the log.
            return 1
    return 0


def run_stage(stage: Stage, job: Job) -> Report:
    """Runs the stage in this process, and returns its metrics as JSON values."""
    with user_code.blame(stage.type, f"the run in {job.root}") if stage.type else nullcontext():
        metrics = stage.run(job)
        if isinstance(metrics, BaseModel):
            metrics = metrics.model_dump(exclude_unset=True)
        return to_jsonable_python(metrics, inf_nan_mode="null")


def read_outcome(folder: Path) -> Outcome | None:
    """Returns the report and the warnings that a worker left in its folder, if it did all its work."""
    try:
        events = follow_jsonl(folder / EVENTS_FILE)()
    except ValueError:
        return None
    reports = [event["report"] for event in events if "report" in event]
    warnings = [event["warning"] for event in events if "warning" in event]
    if not reports:
        return None
    return Outcome(report=reports[-1], warnings=warnings, working_seconds=working_seconds(events))


def working_seconds(events: list[RawConfig]) -> float:
    """Returns the time that a worker's progress took, without starting up, loading and saving."""
    counts: dict[str, list[tuple[int, float]]] = defaultdict(list)
    for event in events:
        if "at" in event:
            what, done, _, _ = event["progress"]
            counts[what].append((done, event["at"]))
    for what in counts.keys() & _EVEN_STEPS:  # The first step warms up, and some others save a checkpoint.
        ends = [at for done, at in counts[what] if done]
        steps, _ = counts[what][-1]
        return steps * median([later - earlier for earlier, later in pairwise(ends)] or [0.0])
    seconds = 0.0
    for reports in counts.values():  # The first count is repeated once the models have loaded.
        has_loaded = len(reports) > 1 and reports[1][0] == reports[0][0]
        (_, start), (_, end) = reports[1] if has_loaded else reports[0], reports[-1]
        seconds += end - start
    return seconds


class _EventWriter(logging.Handler):
    """Writes the package's log records as events, without their secrets."""

    def __init__(self, file: TextIO) -> None:
        super().__init__()
        self._file = file

    def send(self, **event: object) -> None:
        print(json.dumps(credentials.redacted(event)), file=self._file, flush=True)

    def emit(self, record: logging.LogRecord) -> None:
        if hasattr(record, "progress"):
            self.send(progress=record.progress, at=time.monotonic())
        elif record.levelno >= logging.WARNING:
            self.send(warning=record.getMessage())
        else:
            self.send(info=record.getMessage())


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
