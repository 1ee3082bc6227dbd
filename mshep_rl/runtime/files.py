"""Safe writing: a file appears whole or not at all, has one writer at a time, and a full disk is named as such."""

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

_FULL_DISK_MESSAGES = (
    *(os.strerror(code) for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)),
    # torch says only that it failed to write.
    "PytorchStreamWriter failed writing",
    "unexpected pos",
    "basic_ios::clear",
)
_FULL_DISK_BYTES = 2**20
"""A disk with less free space than this counts as full."""


class _FilesOfThread(threading.local):
    def __init__(self) -> None:
        self.reserved: set[Path] = set()
        self.locked: set[Path] = set()


_this_thread = _FilesOfThread()


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yields a temporary path to write to, which replaces `path` if the block succeeds. Refuses a second writer."""
    # The random part keeps it from being a file of the user's.
    partial = path.with_name(f".{path.name[:100]}.{uuid.uuid4().hex[:8]}.partial")
    with reserved(path):
        try:
            yield partial
            partial.replace(path)
            beside(path, "journal").unlink(missing_ok=True)  # It described the file that this one replaces.
        finally:
            partial.unlink(missing_ok=True)


@contextmanager
def reserved(path: Path, refusal: str = "") -> Iterator[None]:
    """Keeps other processes and threads from writing a file. This thread may reserve it again.

    `refusal` is the error's message if another writer has the file. The system frees the lock however its process ends.
    """
    file = path.resolve()  # Two writers may reach one file through different links.
    if file in _this_thread.reserved:
        yield
        return
    file.parent.mkdir(parents=True, exist_ok=True)
    lock_file = beside(file, "lock")
    try:
        lock = FileLock(lock_file).acquire(timeout=0)
    except Timeout:
        raise ConfigError(refusal or f"another process is writing {path}") from None
    with lock:
        _this_thread.reserved.add(file)
        try:
            yield
        finally:
            _this_thread.reserved.discard(file)
            lock_file.unlink(missing_ok=True)  # Once the lock is released, the file may be another writer's.


@contextmanager
def locked(path: Path, refusal: str = "") -> Iterator[None]:
    """Reserves a file for one piece of work. Unlike `reserved`, it refuses a second `locked` in this thread too."""
    file = path.resolve()
    if file in _this_thread.locked:
        raise ConfigError(refusal or f"another process is writing {path}")
    with reserved(path, refusal):
        _this_thread.locked.add(file)
        try:
            yield
        finally:
            _this_thread.locked.discard(file)


def beside(path: Path, kind: str) -> Path:
    """Returns the path of a hidden file that belongs to `path`, such as its lock or its journal."""
    return path.with_name(f".{path.name[:200]}.{kind}")


def follow_umask(folder: Path) -> None:
    """Gives the weights in a folder the permissions of any other new file. safetensors lets only their owner read."""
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


@contextmanager
def naming_a_full_disk(folder: Path) -> Iterator[None]:
    """Replaces a library's error with one that says so, if it came from a full disk under `folder`."""
    try:
        yield
    except MshepError:
        raise
    except Exception as error:
        message = full_disk(folder, str(error))
        if message:
            raise RunError(message) from error
        raise


def full_disk(folder: Path, failure: str) -> str | None:
    """Returns a message for the user if an error with the text `failure` came from a full disk, and otherwise None."""
    if any(message in failure for message in _FULL_DISK_MESSAGES) or free_bytes(folder) < _FULL_DISK_BYTES:
        return (
            f"no space is left to write in {folder}: the disk is full, or a quota is reached. "
            "Make room, and the same command resumes"
        )
    return None


def free_bytes(path: Path) -> int:
    """Returns the free space on the disk that holds a path, or will hold it."""
    path = path.resolve()
    return shutil.disk_usage(next(place for place in (path, *path.parents) if place.exists())).free
