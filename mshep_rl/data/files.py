"""Files: writing one whole or not at all, following one as it grows, and identifying one by its content."""

import hashlib
import json
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

from pydantic_core import to_jsonable_python

from mshep_rl.errors import ConfigError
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


# Following a file that another process is writing.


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


# Digests, which stay the same when a file or a model is moved.

REMEMBERED_BYTES = 2**26
"""The digest of a larger file is kept in the user's cache, so that a resumed run does not read all weights again."""


def visible_files(folder: Path) -> list[Path]:
    """Lists the files under a folder that are not hidden."""
    files = (path for path in sorted(folder.rglob("*")) if path.is_file())
    return [path for path in files if not any(part.startswith(".") for part in path.relative_to(folder).parts)]


def file_digest(path: Path) -> str:
    """Returns the SHA-256 of a file, which is read again only if it has changed."""
    stat = path.stat()
    return _digest(path, stat.st_ino, stat.st_size, stat.st_mtime_ns)


def model_digest(model: str | Path) -> str:
    """Returns a digest of a model folder's config, tokenizer and weights, or the name of any other model."""
    if not Path(model).is_dir():
        return str(model)
    patterns = ("config.json", "tokenizer*", "*.jinja", "*.safetensors", "pytorch_model*.bin")
    files = sorted(path for pattern in patterns for path in Path(model).glob(pattern) if path.is_file())
    return hashlib.sha256("".join(map(file_digest, files)).encode()).hexdigest()[:16]


@cache
def _digest(path: Path, inode: int, size: int, modified: int) -> str:
    if size < REMEMBERED_BYTES:
        return _read_digest(path)
    home = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
    note = home / "mshep-rl" / "digests" / f"{inode}-{size}-{modified}"
    with suppress(OSError):
        digest = note.read_text()
        if digest:
            return digest
    digest = _read_digest(path)
    with suppress(OSError, ConfigError), atomic_write(note) as partial:  # Another run may be noting it too.
        partial.write_text(digest)
    return digest


def _read_digest(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return digest.hexdigest()
