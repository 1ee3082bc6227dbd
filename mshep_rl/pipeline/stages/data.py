"""Reads the task's problems, and fixes the splits that every later stage uses."""

import hashlib
import logging
import re
from typing import ClassVar

from pydantic import Field

from mshep_rl import lab
from mshep_rl.data import Columns, Reading, local_file, read_problems, write_records
from mshep_rl.data.held_out import to_test, without
from mshep_rl.data.shards import is_readable_twice
from mshep_rl.errors import DataError, refuse
from mshep_rl.models.footprint import PROCESS, Footprint
from mshep_rl.pipeline.preview import Preview
from mshep_rl.pipeline.recipe import Data, sources_of
from mshep_rl.pipeline.stage import Job, Output, Stage
from mshep_rl.records import Problem, distinct, wording

logger = logging.getLogger(__name__)

_ANSWER_STATED_AGAIN = re.compile(r"^####.*\n(?=The answer is)", re.MULTILINE)
_RECORD_BYTES = 1000
"""What a record takes in memory beside its text."""


class DataStage(Stage):
    data: Data
    task_has_a_checker: bool
    """Gold answers then stay as the files have them. Which checker it is does not matter here."""
    further_tests: dict[str, str] = Field(default_factory=dict)
    """The sources of further test sets. One that is added later reruns nothing: it loses what was trained on."""

    may_change: ClassVar[tuple[str, ...]] = ("seed", "further_tests")

    def file(self, split: str) -> Output:
        return self.output / f"{split}.jsonl"

    @property
    def task_keys(self) -> tuple[str, ...]:
        return ("answer_form",) if self.data.sft_source or self.data.ppo_source else ()

    @property
    def user_files(self) -> dict[str, list[str]]:
        return {key: [source] for key, source in sources_of(self.task, self.data).items()}

    def check(self, preview: Preview) -> None:
        preview.splits()

    def size(self, preview: Preview) -> dict[str, int]:
        return {"problems": sum(map(len, preview.splits().values()))}

    def footprint(self, preview: Preview) -> Footprint:
        rows = [row for problems in preview.splits().values() for row in problems]
        text = sum(len(row.problem) + len(row.solution or "") for row in rows)
        return Footprint(host=PROCESS + 2 * text + _RECORD_BYTES * len(rows), disk=text)

    def run(self, job: Job) -> dict[str, int]:
        splits = self.read_splits()
        for split, problems in splits.items():
            write_records(job.out / f"{split}.jsonl", problems)
        return {split: len(problems) for split, problems in splits.items()}

    def read_splits(self) -> dict[str, list[Problem]]:
        """Every test problem stays out of all else, even one that `data.test_problems` leaves untested."""
        task, data = self.task, self.data
        files = {key: local_file(source) for key, source in sources_of(task, data).items()}
        refuse([f"{key}: no such file: {path}" for key, path in files.items() if path and not is_readable_twice(path)])
        train = self._read(task.train, data.columns)
        tests = {"test": to_test(self._read(task.test, data.test_columns or data.columns), str(task.test))}
        if data.verify_source:
            tests["verify"] = to_test(self._read(data.verify_source, Columns()), data.verify_source)
        tested = [row for rows in tests.values() for row in rows]
        tested += [row for source in self.further_tests.values() for row in self._read(source, Columns())]
        train = _leave_out(train, task.train, tested, "test")
        if task.validation:
            given = self._read(task.validation, data.validation_columns or data.columns)
            validation = to_test(_leave_out(given, task.validation, tested, "test"), task.validation)
            validation = validation[: data.validation_problems]
            train = _leave_out(train, task.train, validation, "validation")
        else:
            validation = _hold_out(train, data.validation_problems)
            train = without(train, validation)
        if not train:
            raise DataError(
                f"data.validation_problems={data.validation_problems} leaves none of {task.train} to train on"
            )
        splits = {"train": train[: data.train_problems], "validation": validation}
        splits["test"] = tests["test"][: data.test_problems]
        for use, source in (("sft", data.sft_source), ("ppo", data.ppo_source)):
            if source:
                splits[use] = self._for_tuning(source, validation, tested)[: data.train_problems]
        if "verify" in tests:
            splits["verify"] = tests["verify"][: data.test_problems]
        if task.oracle:  # Another task's problems are refused now, not once the oracle is asked about them.
            lab.oracle_labels(train[0].problem, [], task.oracle)
        return splits

    def _read(self, source: str | None, columns: Columns | None) -> list[Problem]:
        reading = Reading(columns, skip_bad_rows=self.data.skip_bad_rows, answers_as_given=self.task_has_a_checker)
        return read_problems(str(source), need_answers=True, reading=reading)

    def _for_tuning(self, source: str, validation: list[Problem], tested: list[Problem]) -> list[Problem]:
        """MetaMathQA rephrases the training problems that validation is held out of, and gives some answers twice."""
        kept = _leave_out(self._read(source, Columns()), source, tested, "test")
        kept = _leave_out(kept, source, validation, "validation")
        if self.task.answer_form == "answer_is":
            for row in kept:
                row.solution = row.solution and _ANSWER_STATED_AGAIN.sub("", row.solution)
        return kept


def _leave_out(problems: list[Problem], source: str | None, held_out: list[Problem], split: str) -> list[Problem]:
    """Returns a source's problems without the held-out ones, and says how many those were."""
    kept = without(problems, held_out)
    if not kept:
        raise DataError(f"every problem in {source} is a {split} problem, so none is left: give it other problems")
    if shared := len(problems) - len(kept):
        logger.info("%s: %d of its %d rows are %s problems, and are left out.", source, shared, len(problems), split)
    return kept


def _hold_out(problems: list[Problem], count: int) -> list[Problem]:
    """Chooses different problems by a hash, so that the choice does not depend on the order of the file."""
    chosen: dict[str, Problem] = {}
    for row in sorted(distinct(problems), key=lambda row: hashlib.sha256(row.problem.encode()).digest()):
        if len(chosen) == count:
            break
        chosen.setdefault(wording(row.problem), row)
    return list(chosen.values())
