"""Gives saved weights the permissions of any other new file. safetensors lets only their owner read them."""

import stat
import uuid
from contextlib import suppress
from pathlib import Path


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
