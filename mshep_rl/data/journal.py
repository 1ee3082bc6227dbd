"""An output file that grows as the work goes on, and that the same command can resume after any interruption.

A hidden journal stands beside the file. Its first line holds the settings. Each further line is written after the rows
that it covers, and holds their end, their checksum, and the work done so far.
"""

import json
import os
import time
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, NamedTuple

from mshep_rl.config import RawConfig, changes
from mshep_rl.config.upgrade import upgrade
from mshep_rl.data.files import json_line
from mshep_rl.errors import ConfigError
from mshep_rl.records import Problem
from mshep_rl.runtime import credentials
from mshep_rl.runtime.files import beside, locked

FORMAT_VERSION = 1
_SYNC_INTERVAL_S = 1.0


class _Entry(NamedTuple):
    """A line of the journal: the file's size in bytes and its checksum, and the number of units with their counts."""

    end: int = 0
    crc: int = 0
    done: int = 0
    totals: Mapping[str, float] = {}
    finished: bool = False


class Appender:
    """Writes the rows of one unit of work after another, each with its line in the journal."""

    def __init__(self, rows: IO[bytes], journal: IO[bytes], last: _Entry) -> None:
        self._rows = rows
        self._journal = journal
        self._checksum = last.crc
        self._synced_at = 0.0
        self.done = last.done
        self.totals = last.totals

    def add(self, records: Iterable[Problem], totals: Mapping[str, float]) -> None:
        """Appends the rows of the next unit, and records the `totals` that include it."""
        data = "".join(json_line(record.row()) for record in records).encode()
        self._rows.write(data)
        self._rows.flush()
        self._checksum = zlib.crc32(data, self._checksum)
        self.done += 1
        self.totals = totals
        self.commit()  # Units come in bursts, and the next one may be many minutes away.

    def commit(self, finished: bool = False) -> None:
        if finished or time.monotonic() - self._synced_at > _SYNC_INTERVAL_S:
            os.fsync(self._rows.fileno())
            self._synced_at = time.monotonic()
        entry = _Entry(end=self._rows.tell(), crc=self._checksum, done=self.done, totals=self.totals, finished=finished)
        self._journal.write(json_line(entry._asdict()).encode())
        self._journal.flush()


@contextmanager
def appending(path: Path, settings: RawConfig) -> Iterator[Appender]:
    """Opens a file to be begun or resumed, and marks it as finished if the block ends without an error.

    It refuses other `settings` than the file was begun with, a second writer, and a file that has no journal.
    """
    with ExitStack() as stack:
        stack.enter_context(locked(path))
        last, journal_size = _Entry(), 0
        # A file may be empty though work was done, as when every problem so far was left out.
        if path.exists() and (path.stat().st_size or can_resume(path, settings)):
            last, journal_size = _resume_point(path, settings)
        try:
            journal = stack.enter_context(_opened_at(beside(path, "journal"), journal_size))
            rows = stack.enter_context(_opened_at(path, last.end))
            if not journal_size:
                journal.write(_header(settings))
                journal.flush()
            appender = Appender(rows, journal, last)
            yield appender
            appender.commit(finished=True)
        except OSError as error:
            raise OSError(f"{path}: {error}. What is done is kept, and the same command resumes") from error


def is_unfinished(path: Path) -> bool:
    """Says whether the file is still being written, or was interrupted."""
    journal = beside(path, "journal")
    return journal.is_file() and b'"finished": true' not in journal.read_bytes()[-1000:]


def can_resume(path: Path, settings: RawConfig) -> bool:
    """Says whether `appending` would resume this file under these settings."""
    try:
        _resume_point(path, settings)
    except (ConfigError, FileNotFoundError):
        return False
    return True


def saved_settings(path: Path) -> RawConfig:
    """Returns the settings that the file was begun with. They are empty for a new file, or a damaged journal."""
    if not path.is_file():
        return {}
    try:
        with beside(path, "journal").open("rb") as journal:
            return dict(json.loads(journal.readline()))
    except (FileNotFoundError, json.JSONDecodeError):
        return {}


def discard(path: Path) -> None:
    """Removes the file and its journal."""
    path.unlink(missing_ok=True)
    beside(path, "journal").unlink(missing_ok=True)


def _header(settings: RawConfig) -> bytes:
    return json_line({"format_version": FORMAT_VERSION, **credentials.without_secrets(settings)}).encode()


@contextmanager
def _opened_at(path: Path, size: int) -> Iterator[IO[bytes]]:
    """Opens a file for appending, and drops whatever lies past its first `size` bytes."""
    file = path.open("ab")
    try:
        file.truncate(size)
        file.seek(size)
        yield file
    finally:
        file.raw.close()  # All was flushed, unless the disk is full, when another try would hide the first error.


def _resume_point(path: Path, settings: RawConfig) -> tuple[_Entry, int]:
    """Returns the last entry whose rows are whole, and the journal's size up to the end of that entry."""

    def refusal(cause: str) -> ConfigError:
        return ConfigError(f"{cause}. Delete it to start anew, or choose another --out")

    journal = beside(path, "journal")
    if not journal.is_file():
        raise refusal(f"{path} exists already, and is not this command's unfinished work")
    with journal.open("rb") as lines, path.open("rb") as rows:
        whole_lines = (line for line in lines if line.endswith(b"\n"))
        header = next(whole_lines, b"")
        now = json.loads(_header(settings))
        last, journal_size = _Entry(), len(header)
        file_size = path.stat().st_size
        try:
            changed = changes(upgrade(json.loads(header), now), now)
            if changed:
                raise refusal(f"{path} was begun with other settings: {changed}")
            for line in whole_lines:
                entry = _Entry(**json.loads(line))
                if entry.end > file_size:
                    break
                if zlib.crc32(rows.read(entry.end - rows.tell()), last.crc) != entry.crc:
                    raise refusal(f"{path} has been edited since it was written")
                last = entry
                journal_size += len(line)
        except json.JSONDecodeError:
            raise refusal(f"{journal} is damaged, so {path} cannot be resumed") from None
        if last.finished and rows.readline().endswith(b"\n"):
            raise refusal(f"rows have been added to {path} since it was finished")
    return last, journal_size
