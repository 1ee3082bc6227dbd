"""Files that appear whole or not at all, and that have one writer at a time.

Names a full disk as the cause of an error, which the libraries that save weights do not.

Gives saved weights the permissions of any other new file. safetensors lets only their owner read them.
"""

import errno
import os
import shutil
import stat
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from mshep_rl.errors import ConfigError, MshepError, RunError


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


_NO_ROOM = tuple(os.strerror(code) for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG))
_TORCH_FAILED_TO_WRITE = ("PytorchStreamWriter failed writing", "unexpected pos", "basic_ios::clear")
_ALMOST_NOTHING = 2**20


def free_bytes(path: Path) -> int:
    """Returns the room on the disk that holds a path, or will hold it."""
    path = path.resolve()
    return shutil.disk_usage(next(place for place in (path, *path.parents) if place.exists())).free


def full_disk(folder: Path, failure: str) -> str | None:
    """Returns the line that names the cause, if a failure with this text came from a full disk."""
    if any(sign in failure for sign in _NO_ROOM + _TORCH_FAILED_TO_WRITE) or free_bytes(folder) < _ALMOST_NOTHING:
        return (
            f"no space is left to write in {folder}: the disk is full, or a quota is reached. "
            "Make room, and the same command resumes"
        )
    return None


@contextmanager
def naming_a_full_disk(folder: Path) -> Iterator[None]:
    try:
        yield
    except MshepError:
        raise
    except Exception as error:
        if cause := full_disk(folder, str(error)):
            raise RunError(cause) from error
        raise


def follow_umask(folder: Path) -> None:
    """Changes the mode of the weights in a folder and below it."""
    for weights in folder.rglob("*.safetensors"):
        # The umask cannot be read without setting it for every thread, and a default ACL may take its place.
        probe = weights.with_name(f".{uuid.uuid4().hex}")
        with suppress(OSError):  # Some file systems have no modes, and that must not cost the training.
            try:
                probe.touch()
                if not weights.is_symlink():
                    weights.chmod(stat.S_IMODE(probe.stat().st_mode))
            finally:
                probe.unlink(missing_ok=True)
