"""The one loop that runs sampling, labelling, scoring and search, and resumes them where they were interrupted.

Each of those describes itself as a `Work`. Commands and stages run it into a file, and Python runs it in memory.
"""

import hashlib
import json
import logging
import sqlite3
import time
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from mshep_rl.config import RawConfig
from mshep_rl.data.files import json_line
from mshep_rl.data.journal import appending, can_resume, discard
from mshep_rl.records import Record, Solution
from mshep_rl.runtime import progress
from mshep_rl.runtime.files import beside, locked

logger = logging.getLogger(__name__)

Item = TypeVar("Item")


class UnitResult(NamedTuple):
    """What one unit of work has produced."""

    rows: list[Solution]
    counts: Mapping[str, int] = {}
    """Its share of the counts that the work reports, such as the tokens that it generated."""


AddProgress = Callable[[float], None]
"""Adds an amount to the progress display."""
Results = Callable[[int, AddProgress], Generator[UnitResult, None, None]]
"""Yields the result of each unit in order, starting at the unit with the given index, and reports its progress."""


@dataclass(frozen=True)
class Work:
    """A job that is done in units, in a fixed order. A unit is usually a problem."""

    results: Results
    what: str
    """What the progress display counts, such as "steps"."""
    sizes: Sequence[int]
    """How many of those each unit has."""
    units: str = "problems"
    """What a message calls the units."""


class Totals(NamedTuple):
    """The sums over all units of a work, including those that an earlier run did."""

    counts: Counter[str]
    seconds: float


def run_in_memory(work: Work) -> tuple[list[Solution], Totals]:
    """Does all the work, and returns its rows and its totals."""
    rows: list[Solution] = []
    totals = _run(work, done=0, saved={}, keep=lambda new_rows, _: rows.extend(new_rows))
    return rows, totals


def run_to_file(work: Work, out: Path, identity: RawConfig) -> Totals:
    """Appends the units that `out` lacks, and returns the totals of the whole file.

    `identity` holds all that the rows depend on. A file that was begun under another identity is refused.
    """
    with appending(out, identity) as file:
        if file.done:
            logger.info("%s has %d of its %d %s already.", out.name, file.done, len(work.sizes), work.units)
        return _run(work, done=file.done, saved=file.totals, keep=file.add)


def run_to_whole_file(work: Work, out: Path, identity: RawConfig) -> Totals:
    """Does as `run_to_file` does, but in a hidden file that replaces `out` once it is whole.

    Unfinished work with another `identity` is dropped.
    """
    unfinished = beside(out, "partial")
    with locked(out):
        if not can_resume(unfinished, identity):
            discard(unfinished)
        try:
            totals = run_to_file(work, unfinished, identity)
        except BaseException:
            if unfinished.exists() and not unfinished.stat().st_size:
                discard(unfinished)
            raise
        unfinished.replace(out)
        discard(unfinished)
        beside(out, "journal").unlink(missing_ok=True)  # It described the file that this one replaces.
    return totals


def _run(
    work: Work, done: int, saved: Mapping[str, float], keep: Callable[[list[Solution], dict[str, float]], None]
) -> Totals:
    """Does the units after the first `done`, and hands each one's rows to `keep` with the totals so far."""
    counts = Counter({name: int(count) for name, count in saved.items() if name != "seconds"})
    seconds = saved.get("seconds", 0.0)
    started = time.monotonic() - seconds
    advance = progress.counter(work.what, sum(work.sizes), done=sum(work.sizes[:done]))
    with closing(work.results(done, advance)) as results:
        for result in results:
            counts.update(result.counts)
            seconds = time.monotonic() - started
            keep(result.rows, {**counts, "seconds": seconds})
    advance(sum(work.sizes))  # A worker's last report may still be on its way.
    return Totals(counts, round(seconds, 1))


def in_shards(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    """Yields the items in lists of `size`. The last list may be shorter."""
    remaining = iter(items)
    while shard := list(islice(remaining, size)):
        yield shard


class Groups(Generic[Record]):
    """The rows of each problem, wherever they stand in their source. They wait on disk, so that memory stays flat.

    It is read like the list that `records.by_problem` returns: the problems are in order of first appearance.
    """

    def __init__(self, records: Iterable[Record], kind: type[Record], limit: int | None = None) -> None:
        """Reads all of `records` now, so that a broken row is found before any work, and keeps `limit` problems."""
        self._kind = kind
        self._count = 0
        self._table = sqlite3.connect("")  # This is a temporary file, once it passes a cache of 2 MB.
        self._table.execute("CREATE TABLE problems (id TEXT PRIMARY KEY, number INTEGER) WITHOUT ROWID")
        self._table.execute("CREATE TABLE rows (number INTEGER, line TEXT)")
        self._table.execute("CREATE INDEX by_number ON rows (number)")
        digest = hashlib.sha256()
        try:
            for record in records:
                if self._count != limit:
                    new = self._table.execute("INSERT OR IGNORE INTO problems VALUES (?, ?)", (record.id, self._count))
                    self._count += new.rowcount
                known = self._table.execute("SELECT number FROM problems WHERE id = ?", (record.id,)).fetchone()
                if known:
                    line = json_line(record.row())
                    self._table.execute("INSERT INTO rows VALUES (?, ?)", (known[0], line))
                    digest.update(line.encode())
        except sqlite3.OperationalError as error:
            raise OSError(f"the input could not be kept in the temporary folder (TMPDIR): {error}") from error
        self.digest = digest.hexdigest()[:16]
        """A digest of the rows that were kept. A file's identity holds it as its `input`."""

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, number: int) -> list[Record]:
        lines = self._table.execute("SELECT line FROM rows WHERE number = ? ORDER BY rowid", (number,))
        return [self._kind.model_validate(json.loads(line)) for (line,) in lines]

    def __iter__(self) -> Iterator[list[Record]]:
        return (self[number] for number in range(self._count))

    def close(self) -> None:
        self._table.close()
