"""Reading problems and solutions from any source, in any format. Each row is checked as it is read."""

import hashlib
import logging
import re
import sqlite3
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar, cast

from pydantic import ValidationError

from mshep_rl.config import explain
from mshep_rl.data.formats import to_records
from mshep_rl.data.formats.base import Format, Want
from mshep_rl.data.formats.verdicts import Doubts
from mshep_rl.data.options import Reading
from mshep_rl.data.sources import source_rows
from mshep_rl.errors import DataError
from mshep_rl.grading.equivalence import plainly_same
from mshep_rl.records import ANSWER_AS_GIVEN, Problem, Record, Solution, problem_id
from mshep_rl.steps.split import ONE_STEP_WARNING
from mshep_rl.tasks import TaskSource, load_task

logger = logging.getLogger(__name__)

Result = TypeVar("Result")
Rows = str | Path | Iterable[Problem | Mapping[str, Any]]
"""A source such as a file, or records, or dicts in any format that the readers know."""

_NO_GOLD = "the gold answer is missing or empty"
_NAME_THE_GOLD = "If another column holds it, use --column answer=NAME"
_PLACES_SHOWN = 5
_MOST_HELD = 5000


def read_problems(
    source: str | Path, *, need_answers: bool = False, reading: Reading | None = None, task: TaskSource | None = None
) -> list[Problem]:
    """Reads one problem from each row of a source. A bad row raises DataError, which names its place.

    Args:
        source: A JSON Lines, JSON, Parquet, CSV or .xlsx file, a folder or a glob of such files,
            `hub:NAME[:SUBSET]:SPLIT` or `lab:SPLIT`.
        need_answers: Whether a row with no gold answer is an error, and not only a warning.
        reading: The options for a source whose keys do not say enough, such as the names of its columns.
        task: A task, as `load_task` takes it. If it has a checker, the gold answers are kept untouched.

    >>> len(read_problems("lab:test"))
    500
    """
    return list(iter_problems(source, need_answers=need_answers, reading=_for_task(reading, task)))


def read_solutions(
    source: str | Path, *, need_answers: bool = False, reading: Reading | None = None, task: TaskSource | None = None
) -> list[Solution]:
    """Reads each solution in each row of a source. A bad row raises DataError, which names its place.

    Args:
        source: A JSON Lines, JSON, Parquet, CSV or .xlsx file, a folder or a glob of such files,
            `hub:NAME[:SUBSET]:SPLIT` or `lab:SPLIT`.
        need_answers: Whether a row with no gold answer is an error, and not only a warning.
        reading: The options for a source whose keys do not say enough, such as the names of its columns.
        task: A task, as `load_task` takes it. Its step rule cuts the responses that come as one text. If it has a
            checker, the gold answers are kept untouched.

    Example:
        solutions = read_solutions("responses.jsonl", task="gsm8k")
    """
    return list(iter_solutions(source, need_answers=need_answers, reading=_for_task(reading, task)))


def iter_problems(
    source: str | Path, *, need_answers: bool = False, reading: Reading | None = None
) -> Iterator[Problem]:
    """Yields what `read_problems` returns, row by row. A bad row raises DataError when it is reached."""
    return Reader(source, "problems", reading, need_answers=need_answers).each(lambda record: record)


def iter_solutions(
    source: str | Path, *, need_answers: bool = False, reading: Reading | None = None
) -> Iterator[Solution]:
    """Yields what `read_solutions` returns, row by row. A bad row raises DataError when it is reached."""
    return Reader(source, "solutions", reading, need_answers=need_answers).each(lambda record: cast(Solution, record))


def _for_task(reading: Reading | None, task: TaskSource | None) -> Reading | None:
    return reading if task is None else (reading or Reading()).for_task(load_task(task))


def problems_from(rows: Rows, reading: Reading) -> list[Problem]:
    """Returns the problems that a Python program passes, as a source's name, records or dicts."""
    return _records_from(rows, Problem, reading)


def solutions_from(rows: Rows, reading: Reading) -> list[Solution]:
    """Returns the solutions that a Python program passes, as a source's name, records or dicts."""
    return _records_from(rows, Solution, reading)


def _records_from(rows: Rows, kind: type[Record], reading: Reading) -> list[Record]:
    if not isinstance(rows, str | Path):
        rows = list(rows)
        if not rows or (all(isinstance(row, kind) for row in rows) and not reading.answers_as_given):
            return cast(list[Record], rows)
    reader = Reader(rows, "solutions" if kind is Solution else "problems", reading)
    return list(reader.each(lambda record: cast(Record, record)))


class Reader:
    """One pass over a source. What it had to assume is logged at the end, once for each kind of assumption."""

    def __init__(self, source: Rows, want: Want, reading: Reading | None = None, *, need_answers: bool = False) -> None:
        self._given = source
        self._source = str(source) if isinstance(source, str | Path) else "the rows"
        self._want = want
        self._reading = reading or Reading()
        self._need_answers = need_answers
        self.rows = 0
        """The number of rows so far, including those that were skipped."""
        self.skipped = 0
        self.formats: Counter[Format] = Counter()
        """The number of good rows in each format."""
        self._first_place: dict[Format, str] = {}
        self._notes: Counter[str] = Counter()
        self._note_places: dict[str, list[str]] = {}
        self._doubts: Doubts = {}
        self._responses = 0
        self._uncut = 0
        """The number of responses with several lines that the step rule left as one step."""

    def each(self, use: Callable[[Problem], Result]) -> Iterator[Result]:
        """Yields `use(record)` for each record. A ValueError from `use` makes the row a bad one.

        A bad row gives no result at all. The results of one row are never all held, since each may copy a long problem
        that its candidates share. So `use` may be called twice on a record, and must have no side effects.
        While a column's meaning is in doubt, the results are held back, so that no work is done on a misreading.
        """
        held: list[Iterator[Result]] = []
        records_held = 0
        with closing(Seen()) as seen:
            for place, row in source_rows(self._given, self._reading):
                self.rows += 1
                notes: list[str] = []
                try:
                    row_format, records = self._read_row(row, seen, notes)
                    first = use(records[0])
                    for record in records[1:]:
                        use(record)
                except ValueError as error:
                    self._refuse(place, error)
                    continue
                self._count(place, row_format, notes)
                held.append(chain([first], map(use, records[1:])))
                records_held += len(records)
                if all(self._doubts.values()) or records_held > _MOST_HELD:
                    self._refuse_doubts()
                    yield from chain(*held)
                    held, records_held = [], 0
        if not self.formats:
            raise DataError(f"{self._source} has no rows" + (" that can be used" if self.skipped else ""))
        self._refuse_doubts()
        yield from chain(*held)
        self._report()

    def _refuse_doubts(self) -> None:
        """Raises DataError if no row has shown how an unclear column is meant."""
        for refusal, is_settled in self._doubts.items():
            if not is_settled:
                raise DataError(f"{self._source}: {refusal}")

    def _read_row(self, row: object, seen: "Seen", notes: list[str]) -> tuple[Format, list[Problem]]:
        """Returns a row's format and its validated records, and adds what had to be assumed to `notes`."""
        if isinstance(row, ValueError):
            raise row
        row_format, fields = to_records(row, self._want, self._reading, notes.append, self._doubts)
        kind = Solution if self._want != "problems" and "steps" in fields[0] else Problem
        records = [kind.model_validate(record) for record in fields]
        first = records[0]  # The candidates in one row share their problem.
        if first.answer is None and ANSWER_AS_GIVEN not in fields[0]:
            if self._need_answers:
                raise ValueError(f"{_NO_GOLD}, or is a placeholder such as `proof` or `n/a`. {_NAME_THE_GOLD}")
            notes.append(_NO_GOLD)
        if row_format.warns_of_one_step and kind is Solution:
            responses = [record["steps"] for record in fields]
            self._responses += len(responses)
            self._uncut += sum(len(steps) == 1 and "\n" in steps[0].strip() for steps in responses)
        if first.id != problem_id(first.problem):
            text = _text_key(first.problem)
            if seen.first(f"problem of {first.id}", text) != text:
                raise ValueError(f"an earlier row uses the id {first.id} for another problem")
        elif kind is Solution and row_format.expects_gold:  # A stray space must not part a problem's candidates.
            shared_id = seen.first(f"id of {_text_key(first.problem)}", first.id)
            for record in records:
                record.id = shared_id
        if first.answer is not None and ANSWER_AS_GIVEN not in fields[0]:
            _check_gold(first, seen, notes, is_graded_by_it=kind is Solution and row_format.expects_gold)
        return row_format, records

    def _count(self, place: str, row_format: Format, notes: list[str]) -> None:
        place = place.rpartition(", ")[2]  # The report names the source once, and then only the lines.
        self.formats[row_format] += 1
        self._first_place.setdefault(row_format, place)
        for note in dict.fromkeys(notes):
            self._notes[note] += 1
            if self._notes[note] <= _PLACES_SHOWN:
                self._note_places.setdefault(note, []).append(place)

    def _refuse(self, place: str, error: ValueError) -> None:
        """Raises DataError for a bad row, or skips it with a warning if the user has asked for that."""
        if isinstance(error, ValidationError):
            cause = explain(error, Solution)
            if cause.startswith("correct:"):
                cause += ". If that is the gold answer, use --column answer=correct"
        elif isinstance(error, UnicodeEncodeError):
            cause = f"the text holds half of a surrogate pair, {error.object[error.start]!a}"
        else:
            cause = str(error)
        if not self._reading.skip_bad_rows:
            raise DataError(f"{place}: {cause}") from None
        self.skipped += 1
        logger.warning("skipped %s: %s", place, cause)

    def _report(self) -> None:
        good_rows = self.rows - self.skipped
        # Most sets of labelled steps have no gold answers at all, and training on them needs none.
        expects_gold = self._want == "problems" or any(each.expects_gold for each in self.formats)
        if self._notes[_NO_GOLD] == good_rows and not expects_gold:
            del self._notes[_NO_GOLD]
        for note, count in self._notes.items():
            places = ", ".join(self._note_places[note]) + (", ..." if count > _PLACES_SHOWN else "")
            logger.warning("%s: in %d of %d rows, %s (%s).", self._source, count, good_rows, note, places)
        if 2 * self._uncut > self._responses:
            logger.warning("%s: %d of %d responses %s", self._source, self._uncut, self._responses, ONE_STEP_WARNING)
        if len(self.formats) > 1:  # A row that has lost a key can look like another format.
            counts = (f"{rows} as {each.name} (from {self._first_place[each]})" for each, rows in self.formats.items())
            logger.warning("%s mixes formats. Rows read: %s.", self._source, ", ".join(counts))


def _text_key(problem: str) -> str:
    """Returns a key that is equal for copies of a problem which differ only in what cannot be seen."""
    return problem_id(" ".join(unicodedata.normalize("NFC", problem).split()))


def _check_gold(record: Problem, seen: "Seen", notes: list[str], is_graded_by_it: bool) -> None:
    """Notes a gold answer that no response may be able to earn, and refuses a second one for a problem's candidates."""
    has_a_list = any(isinstance(value, list | dict) for value in (record.model_extra or {}).values())
    if has_a_list and re.fullmatch("[A-J]", record.gold) and not re.search(r"(?i)\bb\b", record.problem):
        notes.append("the gold answer is a letter, but no options are shown: name them with --column options=NAME")
    earlier = seen.first(f"answer of {record.id}", record.gold)
    if not plainly_same(earlier, record.gold):
        if is_graded_by_it:
            raise ValueError(
                f"the gold answer is {record.gold!r:.60}, but {earlier!r:.60} in an earlier row of this problem. "
                f"These may be a model's answers. {_NAME_THE_GOLD}. If the problems differ, give each an `id`"
            )
        notes.append("an earlier row gives the same problem another gold answer")


class Seen:
    """The keys that earlier rows held. They are kept on disk, so that memory does not grow with the source."""

    def __init__(self) -> None:
        # With no name, SQLite spills into a temporary file past its 2 MB cache, and removes it on closing.
        self._table = sqlite3.connect("", check_same_thread=False)
        self._table.execute("CREATE TABLE seen (key BLOB PRIMARY KEY, value TEXT) WITHOUT ROWID")

    def add(self, key: str, value: str = "") -> bool:
        """Adds a key, and says whether it is new."""
        try:
            return self._table.execute("INSERT OR IGNORE INTO seen VALUES (?, ?)", (_digest(key), value)).rowcount == 1
        except sqlite3.OperationalError as error:
            raise OSError(f"the ids read so far could not be kept in the temporary folder: {error}") from error

    def first(self, key: str, value: str) -> str:
        """Adds a key with its value, and returns the value that the key first came with."""
        if self.add(key, value):
            return value
        return str(self._table.execute("SELECT value FROM seen WHERE key = ?", [_digest(key)]).fetchone()[0])

    def close(self) -> None:
        self._table.close()


def _digest(text: str) -> bytes:
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=12).digest()
