"""Names a full disk as the cause of an error, which the libraries that save weights do not."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mshep_rl.errors import MshepError, RunError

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
