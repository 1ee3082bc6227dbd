"""Reads a recipe's further test sets. It is apart from the data stage, so that adding a set reruns nothing else."""

import logging
from typing import ClassVar

from mshep_rl.data import Columns, Reading, read_problems, write_records
from mshep_rl.data.held_out import to_test, without
from mshep_rl.errors import DataError
from mshep_rl.pipeline.preview import Preview
from mshep_rl.pipeline.stage import Job, Output, Stage
from mshep_rl.records import Problem

logger = logging.getLogger(__name__)


class FurtherTestsStage(Stage):
    tests: dict[str, str]
    learnt_from: dict[str, Output]
    """The problems that the run has learnt from, by what a warning calls them."""
    most_problems: int | None
    skip_bad_rows: bool
    task_has_a_checker: bool

    may_change: ClassVar[tuple[str, ...]] = ("seed",)

    @property
    def files(self) -> dict[str, Output]:
        return {name: self.output / f"{name}.jsonl" for name in self.tests}

    @property
    def task_keys(self) -> tuple[str, ...]:
        return ()

    @property
    def user_files(self) -> dict[str, list[str]]:
        return {f"tests.{name}": [source] for name, source in self.tests.items()}

    def check(self, preview: Preview) -> None:
        for file in self.files.values():
            with preview.refusals.gathering():
                preview.problems(file)

    def size(self, preview: Preview) -> dict[str, int]:
        return {"problems": sum(len(preview.problems(file)) for file in self.files.values())}

    def run(self, job: Job) -> dict[str, int]:
        counts, learnt = {}, {use: job.problems(file) for use, file in self.learnt_from.items()}
        for name in self.tests:
            problems = self.read(name)
            for use, known in learnt.items():
                problems = _not_learnt(problems, name, known, use)
            write_records(job.out / f"{name}.jsonl", problems)
            counts[name] = len(problems)
        return counts

    def read(self, name: str) -> list[Problem]:
        reading = Reading(Columns(), skip_bad_rows=self.skip_bad_rows, answers_as_given=self.task_has_a_checker)
        source = self.tests[name]
        return to_test(read_problems(source, need_answers=True, reading=reading), source)[: self.most_problems]


def _not_learnt(problems: list[Problem], name: str, learnt: list[Problem], use: str) -> list[Problem]:
    """A set that is added after the splits were fixed may hold problems that were trained on. They measure nothing."""
    kept = without(problems, learnt)
    remedy = "To train without them, and test on all, give the recipe a new --out"
    if not kept:
        raise DataError(f"tests.{name}: all its problems are {use} problems of this run. {remedy}")
    if shared := len(problems) - len(kept):
        logger.warning(
            "%d of the %d %s problems are %s problems of this run, and are not tested. %s.",
            *(shared, len(problems), name, use, remedy),
        )
    return kept
