"""Files that appear whole or not at all, and that have one writer at a time."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from mshep_rl.errors import ConfigError


def beside(path: Path, kind: str) -> Path:
    """Returns the path of a hidden file that belongs to this one."""
    return path.with_name(f".{path.name[:200]}.{kind}")


@contextmanager
def locked(path: Path, refusal: str = "") -> Iterator[None]:
    """Refuses a second writer. The system frees the lock however its process ends."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(beside(path, "lock")).acquire(timeout=0)
    except Timeout:
        raise ConfigError(refusal or f"another process is writing {path}") from None
    with lock:
        yield


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yields a path to write to, which takes the name `path` only if all goes well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # A name of its own, so that it is neither a user's file nor another writer's.
    partial = path.with_name(f".{path.name[:100]}.{uuid.uuid4().hex[:8]}.partial")
    try:
        yield partial
        partial.replace(path)
        beside(path, "journal").unlink(missing_ok=True)  # It described the file that this one replaces.
    finally:
        partial.unlink(missing_ok=True)
