"""A finished stage's stage.json, which says what the stage was made from and which files it has."""

import json
from pathlib import Path
from typing import Any

from mshep_rl.data.digests import file_digest, visible_files

RECEIPT_FILE = "stage.json"
RECIPE_FILE = "recipe.yaml"
"""In a stage's folder: the recipe that it ran under, whatever has become of config.yaml since."""

Receipt = dict[str, Any]
"""A stage's `fingerprint`, `settings`, `files`, `report`, `warnings` and `seconds`.

`written` holds each file's size and digest. Earlier releases saved none, and version 1 has no `settings`.
"""


def read_receipt(folder: Path) -> Receipt | None:
    try:
        receipt: Receipt = json.loads((folder / RECEIPT_FILE).read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None
    return receipt


def result_files(folder: Path) -> list[Path]:
    return [path for path in visible_files(folder) if path.name not in (RECEIPT_FILE, RECIPE_FILE)]


def content_digests(path: Path) -> list[str]:
    """Returns the digests of a file, or of a folder's files. What a user adds to a finished stage is left out."""
    if receipt := read_receipt(path):
        files = [path / name for name in receipt["files"]]
    else:
        files = result_files(path) if path.is_dir() else [path]
    return list(map(file_digest, files))
