"""Writing files that appear whole or not at all, and following a file that another process is writing."""

import json
from collections.abc import Callable, Iterable
from pathlib import Path

from pydantic_core import to_jsonable_python

from mshep_rl.records import Problem, Row
from mshep_rl.runtime.files import atomic_write

# A Parquet column may hold dates, decimals or bytes, for which JSON has only text.
_ENCODER = json.JSONEncoder(ensure_ascii=False, default=lambda value: to_jsonable_python(value, bytes_mode="base64"))


def write_records(path: str | Path, records: Iterable[Problem]) -> None:
    """Writes problems or solutions as JSON Lines, one record a line.

    Args:
        path: The file to write. One that exists is replaced only once the new one is whole.
        records: The problems or solutions. Each keeps any further fields that it has.

    Example:
        write_records("problems.jsonl", read_problems("lab:test"))
    """
    write_jsonl(path, (record.row() for record in records))


def write_jsonl(path: str | Path, rows: Iterable[object]) -> None:
    write_text(path, map(json_line, rows))


def write_json(path: str | Path, value: object) -> None:
    write_text(path, [json.dumps(value, indent=2, allow_nan=False), "\n"])


def write_text(path: str | Path, pieces: Iterable[str]) -> None:
    with atomic_write(Path(path)) as partial, partial.open("w", encoding="utf-8") as file:
        file.writelines(pieces)


def json_line(row: object) -> str:
    """Returns a row as one line of JSON Lines, with its line break."""
    return _ENCODER.encode(row) + "\n"


def follow_jsonl(path: Path) -> Callable[[], list[Row]]:
    """Returns a function that gives the rows which have become whole since it was last called."""
    new_lines = follow_lines(path)
    return lambda: [json.loads(line) for line in new_lines()]


def follow_lines(path: Path) -> Callable[[], list[bytes]]:
    """Returns a function that gives the lines which have become whole since it was last called.

    A file that no longer goes on from the last line given has been rewritten, and is read from its start.
    """
    offset, last = 0, b""

    def new_lines() -> list[bytes]:
        nonlocal offset, last
        if not path.exists():
            return []
        with path.open("rb") as file:
            file.seek(offset - len(last))
            if file.read(len(last)) != last:
                file.seek(0)
                last = b""
            *lines, unfinished = file.read().split(b"\n")
            offset = file.tell() - len(unfinished)
        if lines:
            last = lines[-1] + b"\n"
        return lines

    return new_lines
