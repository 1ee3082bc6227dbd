"""The one door for problems and solutions: any source, any format, checked row by row."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, TypeVar, cast

from pydantic import ValidationError

from mshep_rl.config import explain
from mshep_rl.data.formats import Want, to_records
from mshep_rl.data.formats.problems import problem_id
from mshep_rl.data.options import Reading
from mshep_rl.data.seen import Seen
from mshep_rl.data.sources import source_rows
from mshep_rl.errors import DataError
from mshep_rl.records import ANSWER_AS_GIVEN, Problem, Solution
from mshep_rl.steps.rules import ONE_STEP
from mshep_rl.tasks import TaskSource, load_task

logger = logging.getLogger(__name__)

Result = TypeVar("Result")

_NO_GOLD = "the gold answer is missing or empty"
_PLACES_SHOWN = 5
_WITH_GOLD = {"problems", "metamathqa", "openrlhf", "prm800k", "gsm8k-solutions", "pool", "responses"}
"""The formats in which a gold answer is expected."""


def read_problems(
    source: str | Path, *, need_answers: bool = False, reading: Reading | None = None, task: TaskSource | None = None
) -> list[Problem]:
    """Returns one problem for each row. Give the `task` if it has a checker, to keep the gold answers untouched."""
    return list(iter_problems(source, need_answers=need_answers, reading=_for_task(reading, task)))


def read_solutions(
    source: str | Path, *, need_answers: bool = False, reading: Reading | None = None, task: TaskSource | None = None
) -> list[Solution]:
    """Returns each solution of each row. The `task` gives its step rule, and keeps gold answers for its checker."""
    return list(iter_solutions(source, need_answers=need_answers, reading=_for_task(reading, task)))


def _for_task(reading: Reading | None, task: TaskSource | None) -> Reading | None:
    return reading if task is None else (reading or Reading()).for_task(load_task(task))


def iter_problems(
    source: str | Path, *, need_answers: bool = False, reading: Reading | None = None
) -> Iterator[Problem]:
    """One problem for each row. A broken row raises DataError when it is reached."""
    return Reader(source, "problems", reading, need_answers=need_answers).each(lambda record: record)


def iter_solutions(
    source: str | Path, *, need_answers: bool = False, reading: Reading | None = None
) -> Iterator[Solution]:
    """Each solution of each row. A broken row raises DataError when it is reached."""
    return Reader(source, "solutions", reading, need_answers=need_answers).each(lambda record: cast(Solution, record))


class Reader:
    """One pass over a source. What it had to assume or to skip is logged at the end, once for each kind."""

    def __init__(
        self, source: str | Path, want: Want, reading: Reading | None = None, *, need_answers: bool = False
    ) -> None:
        self._source, self._want, self._reading = str(source), want, reading or Reading()
        self._need_answers = need_answers
        self.rows = self.skipped = self._cut = self._one_step = 0
        self.formats: Counter[str] = Counter()
        """How many of the rows that were read are in each format."""
        self._notes: Counter[str] = Counter()
        self._places: dict[str, list[str]] = {}

    def each(self, use: Callable[[Problem], Result]) -> Iterator[Result]:
        """`use` of each record. A ValueError from it makes the row a bad one, reported with its place.

        A bad row gives no result at all. The results of one row are never all held, since each may copy a long problem
        that its candidates share. So `use` is called twice on each of them, and must have no side effects.
        """
        with closing(Seen()) as ids:
            for place, row in source_rows(self._source, self._reading.delimiter):
                self.rows += 1
                notes: list[str] = []
                try:
                    name, records = self._records(row, ids, notes)
                    first = use(records[0])
                    for record in records[1:]:
                        use(record)
                except ValueError as error:
                    self._refuse(place, error)
                    continue
                if not self.formats[name]:
                    self._places[name] = [place]
                self.formats[name] += 1
                for note in dict.fromkeys(notes):
                    self._notes[note] += 1
                    if self._notes[note] <= _PLACES_SHOWN:
                        self._places.setdefault(note, []).append(place)
                yield first
                yield from map(use, records[1:])
        if not self.formats:
            raise DataError(f"{self._source} has no rows" + (" that can be used" if self.skipped else ""))
        self._report()

    def _records(self, row: Any, ids: Seen, notes: list[str]) -> tuple[str, list[Problem]]:
        if isinstance(row, ValueError):
            raise row
        name, fields = to_records(row, self._want, self._reading, notes.append)
        kind = Solution if self._want != "problems" and "steps" in fields[0] else Problem
        records = [kind.model_validate(record) for record in fields]
        first = records[0]  # The candidates in one row share their problem.
        if first.answer is None and ANSWER_AS_GIVEN not in fields[0]:
            if self._need_answers:
                raise ValueError(f"{_NO_GOLD}, or is a placeholder such as `proof` or `n/a`")
            notes.append(_NO_GOLD)
        if name in ("responses", "pool") and kind is Solution:
            texts = [record["steps"] for record in fields]
            self._cut += len(texts)
            self._one_step += sum(len(steps) == 1 and "\n" in steps[0].strip() for steps in texts)
        if first.id != problem_id(first.problem) and not ids.agrees(first.id, first.problem):
            raise ValueError(f"an earlier row uses the id {first.id} for another problem")
        return name, records

    def _refuse(self, place: str, error: ValueError) -> None:
        if isinstance(error, ValidationError):
            cause = explain(error, Solution)
        elif isinstance(error, UnicodeEncodeError):
            cause = f"the text holds half of a surrogate pair, {error.object[error.start]!a}"
        else:
            cause = str(error)
        if not self._reading.skip_bad_rows:
            raise DataError(f"{place}: {cause}") from None
        self.skipped += 1
        logger.warning("skipped %s: %s", place, cause)

    def _report(self) -> None:
        read = self.rows - self.skipped
        # Most sets of labelled steps have no gold answers at all, and training on them needs none.
        if self._notes[_NO_GOLD] == read and self._want != "problems" and not _WITH_GOLD & self.formats.keys():
            del self._notes[_NO_GOLD]
        for note, count in self._notes.items():
            places = ", ".join(map(self._short, self._places[note]))
            if count > _PLACES_SHOWN:
                places += ", ..."
            logger.warning("%s: in %d of %d rows, %s (%s).", self._source, count, read, note, places)
        if 2 * self._one_step > self._cut:
            logger.warning("%s: %d of %d responses %s", self._source, self._one_step, self._cut, ONE_STEP)
        if len(self.formats) > 1:  # A row that has lost a key can look like another format.
            kinds = (
                f"{count} as {name} (from {self._short(self._places[name][0])})" for name, count in self.formats.items()
            )
            logger.warning("%s mixes formats. Rows read: %s.", self._source, ", ".join(kinds))

    @staticmethod
    def _short(place: str) -> str:
        return place.rpartition(", ")[2]
