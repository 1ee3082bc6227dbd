"""Rows in and out of JSON and JSON Lines files. A file that is written appears whole or not at all."""

import json
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from mshep_rl.errors import DataError
from mshep_rl.records import Problem


def read_rows(path: Path) -> Iterator[tuple[str, Any]]:
    """Each row with its place, for messages. The file is JSON Lines, or one JSON list."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            rows_seen = False
            for number, line in enumerate(file, 1):
                if line.lstrip().startswith("[") and not rows_seen:
                    rows = _parse(line + file.read(), path, number)
                    yield from ((f"{path}, row {index}", row) for index, row in enumerate(rows, 1))
                    return
                if line.strip():
                    rows_seen = True
                    yield f"{path}, line {number}", _parse(line.rstrip(), path, number)
    except UnicodeError as error:
        raise DataError(f"{path} is not UTF-8 text: save it as UTF-8 JSON Lines") from error
    except OSError as error:
        raise DataError(f"{path}: {error.strerror}") from error


def _parse(text: str, path: Path, first_line: int) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        raise DataError(f"{path}, line {line}: not JSON Lines or a JSON list ({error.msg})") from error


def write_text(path: Path, pieces: Iterable[str]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(path.name + ".partial")
    with partial.open("w", encoding="utf-8") as file:
        file.writelines(pieces)
    partial.replace(path)


def write_json(path: Path, value: Any) -> None:
    write_text(path, [json.dumps(value, indent=2, allow_nan=False), "\n"])


def write_jsonl(path: Path, rows: Iterable[Any]) -> None:
    write_text(path, (json.dumps(row, ensure_ascii=False) + "\n" for row in rows))


def write_records(path: Path, records: Iterable[Problem]) -> None:
    write_jsonl(path, (record.row() for record in records))


def follow_jsonl(path: Path) -> Callable[[], list[Any]]:
    """For a file that another process appends to: each call returns the rows that have become whole since the last."""
    offset = 0

    def new_rows() -> list[Any]:
        nonlocal offset
        if not path.exists():
            return []
        with path.open("rb") as file:
            file.seek(offset)
            *lines, unfinished = file.read().split(b"\n")
            offset = file.tell() - len(unfinished)
        return [json.loads(line) for line in lines]

    return new_rows
