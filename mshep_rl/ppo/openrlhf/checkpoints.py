"""Makes OpenRLHF resume from a checkpoint that is whole, wherever the last run was killed.

The actor and the critic each save their own, and each loads the one that its file `latest` names. Those two can differ.
A half-written checkpoint would also count as the newest, and push the last whole one out.
"""

import logging
import re
import shutil
from pathlib import Path

from mshep_rl.data import write_text

logger = logging.getLogger(__name__)

_TAG = re.compile(r"(?:best_)?global_step(\d+)")
_WRITTEN_LAST = "metric.json"


def settle(path: Path) -> None:
    """Points each model in `--ckpt.path` at the same whole checkpoint. The unfinished ones move to `unfinished/`."""
    folders = [folder for name in ("_actor", "_critic") if (folder := path / name).is_dir()]
    if not folders:
        return
    saved = [tag for folder in folders for tag in folder.iterdir() if _TAG.fullmatch(tag.name)]
    whole = {tag.name for tag in saved if all((folder / tag.name / _WRITTEN_LAST).is_file() for folder in folders)}
    latest = {_latest(folder) for folder in folders}
    if not whole:
        if None in latest and len({tag.name for tag in saved}) <= 1:
            logger.warning("The first checkpoint in %s was never finished, so the run starts anew.", path)
            for folder in folders:
                _set_aside(folder, path)
        return
    for tag in saved:
        if not (tag / _WRITTEN_LAST).is_file():
            _set_aside(tag, path)
    if len(latest) > 1 or not latest <= whole:
        newest = max(whole, key=lambda name: int(name.rpartition("step")[2]))
        logger.warning("The last checkpoint in %s was never finished, so the run resumes from %s.", path, newest)
        for folder in folders:
            write_text(folder / "latest", [newest])


def _latest(folder: Path) -> str | None:
    if not (folder / "latest").is_file():
        return None
    return (folder / "latest").read_text().strip() or None


def _set_aside(folder: Path, root: Path) -> None:
    target = root / "unfinished" / "-".join(folder.relative_to(root).parts)
    shutil.rmtree(target, ignore_errors=True)
    target.parent.mkdir(exist_ok=True)
    folder.rename(target)
