"""The stages that read problems: the splits that every later stage uses, and a recipe's further test sets."""

import hashlib
import logging
import re
from typing import ClassVar

from pydantic import Field

from mshep_rl import lab
from mshep_rl.data import Columns, Reading, local_file, read_problems, write_records
from mshep_rl.data.sources import is_readable_twice
from mshep_rl.errors import DataError, refuse
from mshep_rl.models.footprint import PROCESS, Footprint
from mshep_rl.pipeline.sections import Data
from mshep_rl.pipeline.stage import Job, Output, Preview, Stage
from mshep_rl.records import Problem, distinct_problems, problems_to_test, without_held_out, wording

logger = logging.getLogger(__name__)

_ANSWER_STATED_AGAIN = re.compile(r"^####.*\n(?=The answer is)", re.MULTILINE)
_RECORD_BYTES = 1000
"""The memory that a record takes beside its text."""


class DataStage(Stage):
    """Reads the task's problems and splits them, so that no held-out problem is trained on."""

    data: Data
    task_has_a_checker: bool
    """Whether gold answers stay as the files have them. Which checker the task has does not matter here."""
    further_tests: dict[str, str] = Field(default_factory=dict)
    """The sources of further test sets. A set that is added later reruns nothing, and loses what was trained on."""

    may_change: ClassVar[tuple[str, ...]] = ("seed", "further_tests")

    def file(self, split: str) -> Output:
        return self.output / f"{split}.jsonl"

    @property
    def task_keys(self) -> tuple[str, ...]:
        keys = ("answer_form",) if self.data.sft_source or self.data.ppo_source else ()
        return (*keys, "agent") if self.task.agent else keys

    @property
    def user_files(self) -> dict[str, list[str]]:
        return {key: [source] for key, source in self.data.sources(self.task).items()}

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
        """Returns the problems of each of its files.

        Every test problem stays out of all else, even one that `data.test_problems` leaves untested.
        """
        task, data = self.task, self.data
        files = {key: local_file(source) for key, source in data.sources(task).items()}
        refuse([f"{key}: no such file: {path}" for key, path in files.items() if path and not is_readable_twice(path)])
        train = self._read(task.train, data.columns)
        test = problems_to_test(self._read(task.test, data.test_columns or data.columns), str(task.test))
        verify = []
        if data.verify_source:
            verify = problems_to_test(self._read(data.verify_source, Columns()), data.verify_source)
        further = [row for source in self.further_tests.values() for row in self._read(source, Columns())]
        tested = [*test, *verify, *further]
        train, validation = self._split_off_validation(_leave_out(train, task.train, tested, "test"), tested)

        splits = {"train": train[: data.train_problems], "validation": validation, "test": test[: data.test_problems]}
        for use, source in (("sft", data.sft_source), ("ppo", data.ppo_source)):
            if source:
                splits[use] = self._read_for_tuning(source, validation, tested)[: data.train_problems]
        if data.verify_source:
            splits["verify"] = verify[: data.test_problems]
        if task.oracle:  # Another task's problems are refused now, not once the oracle is asked about them.
            lab.oracle_labels(train[0].problem, [], task.oracle)
        return splits

    def _read(self, source: str | None, columns: Columns | None) -> list[Problem]:
        reading = Reading(
            columns,
            skip_bad_rows=self.data.skip_bad_rows,
            answers_as_given=self.task_has_a_checker,
            for_an_environment=bool(self.task.environment),
        )
        return read_problems(str(source), need_answers=True, reading=reading)

    def _split_off_validation(self, train: list[Problem], tested: list[Problem]) -> tuple[list[Problem], list[Problem]]:
        """Returns the training problems that remain, and the validation problems: the task's own, or some held out."""
        task, data = self.task, self.data
        if task.validation:
            validation = self._read(task.validation, data.validation_columns or data.columns)
            validation = _leave_out(validation, task.validation, tested, "test")
            validation = problems_to_test(validation, task.validation)[: data.validation_problems]
            return _leave_out(train, task.train, validation, "validation"), validation
        validation = _hold_out(train, data.validation_problems)
        train = without_held_out(train, validation)
        if not train:
            raise DataError(
                f"data.validation_problems={data.validation_problems} leaves none of {task.train} to train on"
            )
        return train, validation

    def _read_for_tuning(self, source: str, validation: list[Problem], tested: list[Problem]) -> list[Problem]:
        """Reads SFT's or PPO's own source. One such as MetaMathQA rephrases the problems that are held out."""
        kept = _leave_out(self._read(source, Columns()), source, tested, "test")
        kept = _leave_out(kept, source, validation, "validation")
        if self.task.answer_form == "answer_is":  # MetaMathQA gives some answers twice.
            for row in kept:
                row.solution = row.solution and _ANSWER_STATED_AGAIN.sub("", row.solution)
        return kept


def _leave_out(problems: list[Problem], source: str | None, held_out: list[Problem], split: str) -> list[Problem]:
    """Returns a source's problems without the held-out ones, and says how many those were."""
    kept = without_held_out(problems, held_out)
    if not kept:
        raise DataError(f"every problem in {source} is a {split} problem, so none is left: give it other problems")
    shared = len(problems) - len(kept)
    if shared:
        logger.info("%s: %d of its %d rows are %s problems, and are left out.", source, shared, len(problems), split)
    return kept


def _hold_out(problems: list[Problem], count: int) -> list[Problem]:
    """Chooses different problems by a hash, so that the choice does not depend on the order of the file."""
    chosen: dict[str, Problem] = {}
    for row in sorted(distinct_problems(problems), key=lambda row: hashlib.sha256(row.problem.encode()).digest()):
        if len(chosen) == count:
            break
        chosen.setdefault(wording(row.problem), row)
    return list(chosen.values())


class FurtherTestsStage(Stage):
    """Reads a recipe's further test sets. It is apart from the data stage, so that adding a set reruns nothing else."""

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
        return ("agent",) if self.task.agent else ()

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
        learnt = {use: job.problems(file) for use, file in self.learnt_from.items()}
        counts = {}
        for name in self.tests:
            problems = self.read(name)
            for use, known in learnt.items():
                problems = _not_learnt(problems, name, known, use)
            write_records(job.out / f"{name}.jsonl", problems)
            counts[name] = len(problems)
        return counts

    def read(self, name: str) -> list[Problem]:
        """Reads one test set, with any problems that the run has learnt from."""
        reading = Reading(
            Columns(),
            skip_bad_rows=self.skip_bad_rows,
            answers_as_given=self.task_has_a_checker,
            for_an_environment=bool(self.task.environment),
        )
        source = self.tests[name]
        return problems_to_test(read_problems(source, need_answers=True, reading=reading), source)[: self.most_problems]


def _not_learnt(problems: list[Problem], name: str, learnt: list[Problem], use: str) -> list[Problem]:
    """Returns a test set without the problems that were trained on, which it may hold if it was added later."""
    kept = without_held_out(problems, learnt)
    remedy = "To train without them, and test on all, give the recipe a new --out"
    if not kept:
        raise DataError(f"tests.{name}: all its problems are {use} problems of this run. {remedy}")
    shared = len(problems) - len(kept)
    if shared:
        found = f"{shared} of the {len(problems)} {name} problems are {use} problems of this run"
        logger.warning("%s, and are not tested. %s.", found, remedy)
    return kept
