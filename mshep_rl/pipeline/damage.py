"""Finds the files of a finished stage that are no longer as the stage wrote them.

A file that is missing or ends in mid-row is broken. Any other change may be the user's own edit.
"""

import json
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from mshep_rl.data.digests import file_digest
from mshep_rl.data.files import follow_lines
from mshep_rl.pipeline.receipts import Receipt
from mshep_rl.pipeline.stage import Stage
from mshep_rl.pipeline.stages.evaluate import EvaluateStage
from mshep_rl.pipeline.stages.verify import VerifyStage
from mshep_rl.runtime.files import beside

KEEP_EDITS = "keep-edits"
"""The user puts an empty file of this name in a stage's folder, to have its files taken as they now are."""

_ROWS_IN_THE_REPORT = {"solutions.jsonl": "written", "right.jsonl": "right", "metrics.jsonl": "iterations"}


def as_written(folder: Path, names: list[str]) -> dict[str, dict[str, Any]]:
    """Returns what a receipt records of each file."""
    return {name: {"bytes": (folder / name).stat().st_size, "sha256": file_digest(folder / name)} for name in names}


def breakage(folder: Path, receipt: Receipt, stage: Stage) -> str | None:
    """Names a file that nobody could use as it is."""
    for name in receipt["files"]:
        path = folder / name
        if not path.is_file():
            return f"its file {name} is missing"
        if "written" in receipt:
            is_shorter = path.stat().st_size < receipt["written"][name]["bytes"]
            is_broken = is_shorter and (not path.stat().st_size or _ends_early(path, *_version(path)))
        else:  # A user's stage may hold anything under any name.
            is_broken = not stage.type and _ends_early(path, *_version(path))
        if is_broken:
            return f"its file {name} is cut short"
    return None


def edited_files(folder: Path, receipt: Receipt, stage: Stage) -> list[str]:
    """Returns the files that have changed, in a folder that has no breakage."""
    if "written" in receipt:
        now = as_written(folder, receipt["files"])
        return [name for name in receipt["files"] if now[name] != receipt["written"][name]]
    return [] if stage.type else [name for name in receipt["files"] if _has_lost_rows(folder / name, receipt)]


def _has_lost_rows(path: Path, receipt: Receipt) -> bool:
    """For a receipt of an earlier release, which has no digests: holds the file to its journal and to the figures."""
    if path.suffix != ".jsonl":
        return False
    with suppress(IndexError, KeyError, ValueError):
        return bool(path.stat().st_size < json.loads(follow_lines(beside(path, "journal"))()[-1])["end"])
    report = receipt.get("report") or {}
    if path.name == "labels.jsonl":  # Only given labels have no journal, and only they count what was held out.
        expected = report.get("solutions") if "held_out" in report else None
    else:
        expected = report.get(_ROWS_IN_THE_REPORT.get(path.name, path.stem))
    return isinstance(expected, int) and _rows(path, *_version(path)) < expected


def lacks_answers(folder: Path, receipt: Receipt, stage: Stage, root: Path) -> str | None:
    """For a receipt of an earlier release: names a file with fewer rows than the stage draws for its problems."""
    if "written" in receipt or (folder / KEEP_EDITS).exists():
        return None
    if isinstance(stage, VerifyStage):
        drawn = {f"{split}.jsonl": (file, stage.verify.n) for split, file in stage.problems.items()}
    elif isinstance(stage, EvaluateStage):
        drawn = {f"{name}_{split}.jsonl": (file, 1) for name in stage.models for split, file in stage.problems.items()}
    else:
        return None
    for name, (file, n) in drawn.items():
        answers, problems = folder / name, root / file.path
        if name in receipt["files"] and _rows(answers, *_version(answers)) < n * _rows(problems, *_version(problems)):
            return f"its file {name} is cut short"
    return None


def _version(path: Path) -> tuple[int, int]:
    """Returns what keeps a cached answer about a file from outliving its content."""
    stat = path.stat()
    return stat.st_size, stat.st_mtime_ns


@cache
def _rows(path: Path, *_version: int) -> int:
    with path.open("rb") as file:
        return sum(1 for line in file if line.strip())


@cache
def _ends_early(path: Path, *_version: int) -> bool:
    """Says whether the file's own format shows that its end is missing."""
    from safetensors import SafetensorError, safe_open

    try:
        if path.suffix == ".safetensors":
            safe_open(path, "numpy")
        elif path.suffix == ".json":
            json.loads(path.read_bytes())
        elif path.suffix == ".jsonl":
            with path.open("rb") as file:
                for line in file:
                    if not line.endswith(b"\n") and line.strip():
                        json.loads(line)
    except (SafetensorError, ValueError):
        return True
    return False
