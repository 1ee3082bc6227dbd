"""Writes files, each of which appears whole or not at all; and follows one that is being written."""

import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from mshep_rl.records import Problem
from mshep_rl.runtime.atomic import atomic_write

# A Parquet column may hold dates, decimals or bytes, for which JSON has only text.
_ENCODER = json.JSONEncoder(ensure_ascii=False, default=lambda value: to_jsonable_python(value, bytes_mode="base64"))


def write_text(path: str | Path, pieces: Iterable[str]) -> None:
    with atomic_write(Path(path)) as partial, partial.open("w", encoding="utf-8") as file:
        file.writelines(pieces)


def json_line(row: Any) -> str:
    return _ENCODER.encode(row) + "\n"


def write_json(path: str | Path, value: Any) -> None:
    write_text(path, [json.dumps(value, indent=2, allow_nan=False), "\n"])


def write_jsonl(path: str | Path, rows: Iterable[Any]) -> None:
    write_text(path, map(json_line, rows))


def write_records(path: str | Path, records: Iterable[Problem]) -> None:
    write_jsonl(path, (record.row() for record in records))


def follow_jsonl(path: Path) -> Callable[[], list[Any]]:
    """For a file that another process appends to: each call returns the rows that have become whole since the last."""
    new_lines = follow_lines(path)
    return lambda: [json.loads(line) for line in new_lines()]


def follow_lines(path: Path) -> Callable[[], list[bytes]]:
    """Each call returns the file's new whole lines. A file that no longer goes on from them is read from its start."""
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
