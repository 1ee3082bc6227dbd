"""The checkpoints of an unfinished training, from which the same command resumes it."""

import json
import shutil
from pathlib import Path

from mshep_rl.config import RawConfig, changes
from mshep_rl.config.upgrade import upgrade
from mshep_rl.data import write_json
from mshep_rl.errors import ConfigError
from mshep_rl.scoring.card import CARD_FILE

FOLDER = ".checkpoints"
_WHOLE = "whole"
"""The file that marks a checkpoint which every rank has finished writing."""


class Checkpoints:
    """The checkpoints inside the folder `out`. Those of a training with another `identity` are refused."""

    def __init__(self, out: Path, identity: RawConfig) -> None:
        self.folder = out / FOLDER
        self._file = self.folder / "settings.json"
        self._identity = json.loads(json.dumps(identity))  # Tuples become lists, as they are in the file.
        if not self.latest():
            return
        saved = upgrade(json.loads(self._file.read_bytes()), self._identity)
        changed = changes(saved, self._identity)
        if changed:
            raise ConfigError(f"{out} was begun with other settings: {changed}. Delete it, or choose another --out")

    def latest(self) -> Path | None:
        """Returns the newest checkpoint. One that was being written when the run ended does not count."""
        whole = [mark.parent for mark in self.folder.glob(f"checkpoint-*/{_WHOLE}")]
        return max(whole, key=lambda path: int(path.name.rpartition("-")[2]), default=None)

    def keep_only(self, step: int) -> None:
        """Marks this step's checkpoint as whole, and deletes the others. Every rank must have written its part."""
        write_json(self._file, self._identity)
        newest = self.folder / f"checkpoint-{step}"
        (newest / _WHOLE).touch()
        for older in set(self.folder.glob("checkpoint-*")) - {newest}:
            shutil.rmtree(older)


def remove_checkpoints(out: Path) -> None:
    shutil.rmtree(out / FOLDER, ignore_errors=True)


def check_new_or_unfinished(out: Path) -> None:
    """Refuses a folder for a reward model that holds anything but an unfinished training."""
    unfinished = (out / FOLDER).is_dir() and not (out / CARD_FILE).exists()
    if out.exists() and not unfinished and (out.is_file() or any(out.iterdir())):
        raise ConfigError(f"--out {out} exists already")
