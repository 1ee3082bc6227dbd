"""Files that appear whole or not at all, and that have one writer at a time."""

import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from mshep_rl.errors import ConfigError


class _Held(threading.local):
    """The files whose locks this thread holds."""

    def __init__(self) -> None:
        self.reserved: set[Path] = set()
        self.locked: set[Path] = set()


_held = _Held()


def beside(path: Path, kind: str) -> Path:
    """Returns the path of a hidden file that belongs to this one."""
    return path.with_name(f".{path.name[:200]}.{kind}")


@contextmanager
def reserved(path: Path, refusal: str = "") -> Iterator[None]:
    """Keeps other processes and threads from writing a file. The system frees the lock however its process ends."""
    file = path.resolve()  # Two writers may reach one file through different links.
    if file in _held.reserved:
        yield
        return
    file.parent.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(beside(file, "lock")).acquire(timeout=0)
    except Timeout:
        raise ConfigError(refusal or f"another process is writing {path}") from None
    with lock:
        _held.reserved.add(file)
        try:
            yield
        finally:
            _held.reserved.discard(file)
            beside(file, "lock").unlink(missing_ok=True)  # While it is held, so that it is never another writer's.


@contextmanager
def locked(path: Path, refusal: str = "") -> Iterator[None]:
    """Reserves a file for one piece of work, and refuses a second such piece in this thread too."""
    file = path.resolve()
    if file in _held.locked:
        raise ConfigError(refusal or f"another process is writing {path}")
    with reserved(path, refusal):
        _held.locked.add(file)
        try:
            yield
        finally:
            _held.locked.discard(file)


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yields a path to write to, which takes the name `path` only if all goes well. Refuses a second writer."""
    # A name of its own, so that it is no file of the user's.
    partial = path.with_name(f".{path.name[:100]}.{uuid.uuid4().hex[:8]}.partial")
    with reserved(path):
        try:
            yield partial
            partial.replace(path)
            beside(path, "journal").unlink(missing_ok=True)  # It described the file that this one replaces.
        finally:
            partial.unlink(missing_ok=True)
