"""Runs one stage: `python -m mshep_rl.pipeline.worker RUN_FOLDER STAGE`.

Each stage has a process of its own, so that its memory, on a GPU too, is free for the next one. It talks to the runner
through a file of events, each with one of the keys `progress`, `info`, `warning`, `error` and `report`.
"""

import json
import logging
import os
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Any, TextIO

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from mshep_rl.config import user_code
from mshep_rl.data.files import follow_jsonl
from mshep_rl.errors import MshepError
from mshep_rl.pipeline.plan import plan
from mshep_rl.pipeline.receipts import RECIPE_FILE
from mshep_rl.pipeline.recipe import load_recipe
from mshep_rl.pipeline.stage import Job, Stage
from mshep_rl.runtime import credentials
from mshep_rl.runtime.processes import interrupt_on_termination, is_first_rank

EVENTS_FILE = ".events.jsonl"


class _Events(logging.Handler):
    def __init__(self, file: TextIO) -> None:
        super().__init__()
        self._file = file

    def send(self, **event: Any) -> None:
        print(json.dumps(credentials.redacted(event)), file=self._file, flush=True)

    def emit(self, record: logging.LogRecord) -> None:
        if hasattr(record, "progress"):
            self.send(progress=record.progress)
        else:
            self.send(**{"warning" if record.levelno >= logging.WARNING else "info": record.getMessage()})


def outcome(folder: Path) -> dict[str, Any] | None:
    """Returns the `report` and the `warnings` that a worker left in its folder, if it did all its work."""
    try:
        events = follow_jsonl(folder / EVENTS_FILE)()
    except ValueError:
        return None
    reports = [event["report"] for event in events if "report" in event]
    warnings = [event["warning"] for event in events if "warning" in event]
    return {"report": reports[-1], "warnings": warnings} if reports else None


def run_stage(stage: Stage, job: Job) -> Any:
    """Runs the stage, and returns its figures as JSON values."""
    with user_code.blame(stage.type, f"the run in {job.root}") if stage.type else nullcontext():
        figures = stage.run(job)
        if isinstance(figures, BaseModel):
            figures = figures.model_dump(exclude_unset=True)
        return to_jsonable_python(figures, inf_nan_mode="null")


def main(root: str, name: str) -> int:
    interrupt_on_termination()
    job = Job(Path(root), Path(root) / f"{name}.partial")
    stage = next(stage for stage in plan(load_recipe(job.out / RECIPE_FILE)) if stage.name == name)
    events_file = job.out / EVENTS_FILE if is_first_rank() else Path(os.devnull)
    with events_file.open("w", encoding="utf-8") as file:
        events = _Events(file)
        logger = logging.getLogger("mshep_rl")
        logger.setLevel(logging.DEBUG)
        logger.addHandler(events)
        logger.propagate = False
        try:
            events.send(report=run_stage(stage, job))
        except MshepError as error:
            events.send(error=str(error))
            print(error, file=sys.stderr)  # Where another rank than the first can be heard.
            return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
