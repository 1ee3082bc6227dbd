"""An output file that grows as the work goes on, and that the same command can take up again after any end.

A hidden journal stands beside it. Its first line holds the settings. Each further line is written once the rows that it
covers are written, and holds their end, their checksum, and the work done so far.
"""

import json
import os
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

from mshep_rl.config import changes
from mshep_rl.config.upgrade import upgrade
from mshep_rl.data.files import json_line
from mshep_rl.errors import ConfigError
from mshep_rl.records import Problem
from mshep_rl.runtime import credentials
from mshep_rl.runtime.atomic import beside, locked

FORMAT_VERSION = 1
SYNC_INTERVAL_S = 1.0


def is_unfinished(path: Path) -> bool:
    journal = beside(path, "journal")
    return journal.is_file() and b'"finished": true' not in journal.read_bytes()[-1000:]


def can_resume(path: Path, settings: dict[str, Any]) -> bool:
    """Says whether `appending` would take this file up."""
    try:
        _resume_point(path, beside(path, "journal"), json.loads(_header(settings)))
    except (ConfigError, FileNotFoundError):
        return False
    return True


def saved_settings(path: Path) -> dict[str, Any]:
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
    for file in (path, beside(path, "journal")):
        file.unlink(missing_ok=True)


def _header(settings: dict[str, Any]) -> bytes:
    return json_line({"format_version": FORMAT_VERSION, **credentials.without_secrets(settings)}).encode()


class Appender:
    def __init__(self, rows: IO[bytes], journal: IO[bytes], last: dict[str, Any]) -> None:
        self._rows, self._journal, self._synced = rows, journal, 0.0
        self._checksum: int = last.get("crc", 0)
        self.done: int = last.get("done", 0)
        """Units of work, such as problems."""
        self.totals: dict[str, Any] = last.get("totals", {})

    def add(self, records: Iterable[Problem], totals: dict[str, Any]) -> None:
        """The rows of the next unit of work, and the running totals with it."""
        data = "".join(json_line(record.row()) for record in records).encode()
        self._rows.write(data)
        self._rows.flush()
        self._checksum, self.done, self.totals = zlib.crc32(data, self._checksum), self.done + 1, totals
        self.commit()  # Each time: units come in bursts, and the next may be many minutes away.

    def commit(self, finished: bool = False) -> None:
        if finished or time.monotonic() - self._synced > SYNC_INTERVAL_S:
            os.fsync(self._rows.fileno())
            self._synced = time.monotonic()
        entry = {"end": self._rows.tell(), "crc": self._checksum, "done": self.done, "totals": self.totals}
        self._journal.write(json_line(entry | {"finished": finished}).encode())
        self._journal.flush()


@contextmanager
def appending(path: Path, settings: dict[str, Any]) -> Iterator[Appender]:
    """Refuses other `settings` than the file was begun with, a second writer, and a file that is not ours."""
    journal_path = beside(path, "journal")
    with ExitStack() as stack:
        stack.enter_context(locked(path))
        header, kept = _header(settings), 0
        last: dict[str, Any] = {}
        # A file may be empty though work was done, as when every problem so far was left out.
        if path.exists() and (path.stat().st_size or can_resume(path, settings)):
            last, kept = _resume_point(path, journal_path, json.loads(header))
        try:
            journal, rows = (
                stack.enter_context(_cut(*cut)) for cut in ((journal_path, kept), (path, last.get("end", 0)))
            )
            journal.write(b"" if kept else header)
            journal.flush()
            yield (appender := Appender(rows, journal, last))
            appender.commit(finished=True)
        except OSError as error:
            raise OSError(f"{path}: {error}. What is done is kept, and the same command resumes") from error


@contextmanager
def _cut(path: Path, size: int) -> Iterator[IO[bytes]]:
    file = path.open("ab")
    try:
        file.truncate(size)
        file.seek(size)
        yield file
    finally:
        file.raw.close()  # All was flushed, unless the disk is full, when another try would hide the first error.


def _resume_point(path: Path, journal: Path, header: dict[str, Any]) -> tuple[dict[str, Any], int]:
    """The last entry whose rows are whole, and the journal's size up to it."""
    mend = "Delete it to start anew, or choose another --out"
    if not journal.is_file():
        raise ConfigError(f"{path} exists already, and is not this command's unfinished work. {mend}")
    with journal.open("rb") as entries, path.open("rb") as rows:
        lines = (line for line in entries if line.endswith(b"\n"))
        try:
            first = next(lines, b"")
            changed = changes(upgrade(json.loads(first), header), header)
            if changed:
                raise ConfigError(f"{path} was begun with other settings: {changed}. {mend}")
            last, kept, size = dict[str, Any](), len(first), path.stat().st_size
            for line in lines:
                if (entry := json.loads(line))["end"] > size:
                    break
                if zlib.crc32(rows.read(entry["end"] - rows.tell()), last.get("crc", 0)) != entry["crc"]:
                    raise ConfigError(f"{path} has been edited since it was written. {mend}")
                last, kept = entry, kept + len(line)
        except json.JSONDecodeError:
            raise ConfigError(f"{journal} is damaged, so {path} cannot be resumed. {mend}") from None
        if last.get("finished") and rows.readline().endswith(b"\n"):
            raise ConfigError(f"rows have been added to {path} since it was finished. {mend}")
    return last, kept
