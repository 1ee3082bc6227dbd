"""The record of a finished stage, and the checks of the stage's files against it.

A file that is missing or ends in mid-row is broken, and its stage runs again. Any other change may be the user's edit.
"""

import json
from contextlib import suppress
from functools import cache
from pathlib import Path

from pydantic import BaseModel, Field

from mshep_rl.config import RawConfig
from mshep_rl.data import write_json
from mshep_rl.data.digests import file_digest, visible_files
from mshep_rl.data.files import follow_lines
from mshep_rl.pipeline.recipe import STAGE_RECIPE_FILE
from mshep_rl.pipeline.results import Outcome
from mshep_rl.pipeline.stage import Stage
from mshep_rl.pipeline.stages.evaluation import EvaluateStage, VerifyStage
from mshep_rl.runtime.files import beside

RECORD_FILE = "stage.json"
KEEP_EDITS = "keep-edits"
"""The user puts an empty file of this name in a stage's folder, to have its files taken as they now are."""

_ROW_COUNTS = {"solutions.jsonl": "written", "right.jsonl": "right", "metrics.jsonl": "iterations"}
"""For each of these files, the key of its stage's report that counts its rows."""


class WrittenFile(BaseModel):
    bytes: int
    sha256: str


class StageRecord(Outcome):
    """A finished stage's stage.json, which says what the stage was made from and which files it wrote."""

    format_version: int = 1
    fingerprint: str
    """The hash of its settings."""
    settings: RawConfig | None = None
    """Its settings, as `settings_of` lists them. Format version 1 saved only their hash."""
    files: list[str] = Field(default_factory=list)
    written: dict[str, WrittenFile] | None = None
    """Each file's size and digest. Earlier releases saved neither."""

    @classmethod
    def read(cls, folder: Path) -> "StageRecord | None":
        """Returns the record in a stage's folder, or None if it has none that can be read."""
        try:
            return cls.model_validate(json.loads((folder / RECORD_FILE).read_bytes()))
        except (FileNotFoundError, NotADirectoryError, ValueError):
            return None

    def save(self, folder: Path) -> None:
        write_json(folder / RECORD_FILE, self.model_dump(exclude_unset=True))


def result_files(folder: Path) -> list[Path]:
    """Lists a stage's files, without its record and its recipe."""
    return [path for path in visible_files(folder) if path.name not in (RECORD_FILE, STAGE_RECIPE_FILE)]


def content_digests(path: Path) -> list[str]:
    """Returns the digests of a file, or of a folder's files. What a user adds to a finished stage is left out."""
    record = StageRecord.read(path)
    if record:
        files = [path / name for name in record.files]
    elif path.is_dir():
        files = result_files(path)
    else:
        files = [path]
    return [file_digest(file) for file in files]


def describe_files(folder: Path, names: list[str]) -> dict[str, WrittenFile]:
    """Returns the size and the digest that each of these files has now."""
    paths = {name: folder / name for name in names}
    return {name: WrittenFile(bytes=path.stat().st_size, sha256=file_digest(path)) for name, path in paths.items()}


def breakage(folder: Path, record: StageRecord, stage: Stage) -> str | None:
    """Describes the first file that nobody could use as it is, if there is one."""
    for name in record.files:
        path = folder / name
        if not path.is_file():
            return f"its file {name} is missing"
        if record.written is None:  # A user's stage may hold anything under any name, so it is not parsed.
            is_broken = not stage.type and _ends_early(path)
        else:
            size = path.stat().st_size
            is_broken = size < record.written[name].bytes and (size == 0 or _ends_early(path))
        if is_broken:
            return f"its file {name} is cut short"
    return None


def edited_files(folder: Path, record: StageRecord, stage: Stage) -> list[str]:
    """Returns the files that have changed, in a folder that has no breakage."""
    if record.written is not None:
        now = describe_files(folder, record.files)
        return [name for name in record.files if now[name] != record.written[name]]
    if stage.type:
        return []
    return [name for name in record.files if _has_lost_rows(folder / name, record)]


def missing_answers(folder: Path, record: StageRecord, stage: Stage, root: Path) -> str | None:
    """Describes a file with fewer rows than the stage draws for its problems, where the record has no digests."""
    if record.written is not None or (folder / KEEP_EDITS).exists():
        return None
    if isinstance(stage, VerifyStage):
        answers_a_problem, prefixes = stage.verify.n, [""]
    elif isinstance(stage, EvaluateStage):
        answers_a_problem, prefixes = 1, [f"{model}_" for model in stage.models]
    else:
        return None
    for prefix in prefixes:
        for split, problems in stage.problems.items():
            name = f"{prefix}{split}.jsonl"
            if name in record.files and _rows(folder / name) < answers_a_problem * _rows(root / problems.path):
                return f"its file {name} is cut short"
    return None


def _has_lost_rows(path: Path, record: StageRecord) -> bool:
    """Says whether a file is shorter than its journal or its stage's report says, where the record has no digests."""
    if path.suffix != ".jsonl":
        return False
    with suppress(IndexError, KeyError, ValueError):
        journal = follow_lines(beside(path, "journal"))()
        return bool(path.stat().st_size < json.loads(journal[-1])["end"])
    report = record.report or {}
    if path.name == "labels.jsonl":  # Only given labels have no journal, and only they count what was held out.
        expected = report.get("solutions") if "held_out" in report else None
    else:
        expected = report.get(_ROW_COUNTS.get(path.name, path.stem))
    return isinstance(expected, int) and _rows(path) < expected


def _rows(path: Path) -> int:
    return _count_rows(path, _version(path))


def _ends_early(path: Path) -> bool:
    """Says whether the file's own format shows that its end is missing."""
    return not _can_be_parsed(path, _version(path))


def _version(path: Path) -> tuple[int, int]:
    """Returns a cache key that changes with the file's content."""
    stat = path.stat()
    return stat.st_size, stat.st_mtime_ns


@cache
def _count_rows(path: Path, _cache_key: tuple[int, int]) -> int:
    with path.open("rb") as file:
        return sum(1 for line in file if line.strip())


@cache
def _can_be_parsed(path: Path, _cache_key: tuple[int, int]) -> bool:
    from safetensors import SafetensorError, safe_open

    try:
        if path.suffix == ".safetensors":
            safe_open(path, "numpy")
        elif path.suffix == ".json":
            json.loads(path.read_bytes())
        elif path.suffix == ".jsonl":
            with path.open("rb") as file:
                for line in file:
                    if not line.endswith(b"\n") and line.strip():  # Only the last line can have been cut.
                        json.loads(line)
    except (SafetensorError, ValueError):
        return False
    return True
