"""Digests, which identify files and models by their content, so that moving one changes nothing."""

import hashlib
import os
from contextlib import suppress
from functools import cache
from pathlib import Path

from mshep_rl.errors import ConfigError
from mshep_rl.runtime.files import atomic_write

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
