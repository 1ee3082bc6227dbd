"""A finished stage's record: the settings that the stage was made from, and the files that it wrote.

The stage is done while both still hold. A file that is missing or ends in mid-row is broken, and its stage runs again.
Any other change to a file may be the user's edit.
"""

import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from itertools import product
from pathlib import Path

from pydantic import BaseModel, Field
from pydantic_core import to_jsonable_python

from mshep_rl import config
from mshep_rl.config import RawConfig, user_code
from mshep_rl.data import local_file, write_json
from mshep_rl.data.files import file_digest, follow_lines, visible_files
from mshep_rl.data.sources import files_under
from mshep_rl.errors import ConfigError
from mshep_rl.pipeline.recipe import STAGE_RECIPE_FILE
from mshep_rl.pipeline.results import Outcome
from mshep_rl.pipeline.stage import Output, Stage, Value
from mshep_rl.pipeline.stages.evaluation import EvaluateStage, VerifyStage
from mshep_rl.pipeline.stages.scoring import ScoringStage
from mshep_rl.ppo.batch_samples import SAMPLES_FOLDER
from mshep_rl.runtime.files import beside
from mshep_rl.scoring.client import served_content
from mshep_rl.scoring.scorer import FUNCTION_PREFIX

RECORD_FILE = "stage.json"
KEEP_EDITS = "keep-edits"
"""The user puts an empty file of this name in a stage's folder, to have its files taken as they now are."""

Settings = RawConfig
"""All that a stage's result depends on, as JSON values by the recipe's own dotted keys."""

# These words begin saved keys and values, so they cannot change.
_CONTENT = "content "
_CODE = "the code of "
SERVED = "the scorer served as "
_UNKNOWN = "unknown"

_ROW_COUNTS = {"solutions.jsonl": "written", "right.jsonl": "right", "metrics.jsonl": "iterations"}
"""For each of these files, the key of its stage's report that counts its rows."""


class WrittenFile(BaseModel):
    bytes: int
    sha256: str


class StageRecord(Outcome):
    """A finished stage's stage.json. Its methods hold the files in the stage's `folder` to it."""

    format_version: int = 1
    fingerprint: str
    """The hash of its settings."""
    settings: Settings | None = None
    """Format version 1 saved only their hash."""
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

    @property
    def made_from(self) -> Settings | str:
        """Its settings, or else their hash."""
        return self.fingerprint if self.settings is None else self.settings

    def damage(self, folder: Path, stage: Stage) -> str | None:
        """Describes the first file that is broken, or that has changed without the user's word."""
        broken = self.breakage(folder, stage)
        if broken or (folder / KEEP_EDITS).exists():
            return broken
        edited = self.edited_files(folder, stage)
        return f"its file {edited[0]} has changed" if edited else None

    def breakage(self, folder: Path, stage: Stage) -> str | None:
        """Describes the first file that nobody could use as it is."""
        for name in self.files:
            path = folder / name
            if not path.is_file():
                return f"its file {name} is missing"
            if self.written is None:  # A user's stage may hold anything under any name, so it is not parsed.
                is_broken = not stage.type and _ends_early(path)
            else:
                size = path.stat().st_size
                is_broken = size < self.written[name].bytes and (size == 0 or _ends_early(path))
            if is_broken:
                return f"its file {name} is cut short"
        return None

    def edited_files(self, folder: Path, stage: Stage) -> list[str]:
        """Returns the files that have changed, in a folder that has no breakage."""
        if self.written is None:
            return [name for name in self.files if not stage.type and self._has_lost_rows(folder / name)]
        now = describe_files(folder, self.files)
        return [name for name in self.files if now[name] != self.written[name]]

    def missing_answers(self, folder: Path, stage: Stage, root: Path) -> str | None:
        """Describes a file with fewer rows than the stage draws for its problems, where the record has no digests."""
        if self.written is not None or (folder / KEEP_EDITS).exists():
            return None
        if isinstance(stage, VerifyStage):
            answers_a_problem, prefixes = stage.verify.n, [""]
        elif isinstance(stage, EvaluateStage):
            answers_a_problem, prefixes = 1, [f"{model}_" for model in stage.models]
        else:
            return None
        for prefix, (split, problems) in product(prefixes, stage.problems.items()):
            name = f"{prefix}{split}.jsonl"
            if name in self.files and _rows(folder / name) < answers_a_problem * _rows(root / problems.path):
                return f"its file {name} is cut short"
        return None

    def _has_lost_rows(self, path: Path) -> bool:
        """Says whether a file is shorter than its journal or the report says, where the record has no digests."""
        if path.suffix != ".jsonl":
            return False
        with suppress(IndexError, KeyError, ValueError):
            journal = follow_lines(beside(path, "journal"))()
            return bool(path.stat().st_size < json.loads(journal[-1])["end"])
        report = self.report or {}
        if path.name == "labels.jsonl":  # Only given labels have no journal, and only they count what was held out.
            expected = report.get("solutions") if "held_out" in report else None
        else:
            expected = report.get(_ROW_COUNTS.get(path.name, path.stem))
        return isinstance(expected, int) and _rows(path) < expected


# Files


def result_files(folder: Path) -> list[Path]:
    """Lists a stage's files, without its record, its recipe, and PPO's batch samples, which a user may delete."""
    files = (path for path in visible_files(folder) if path.parent != folder / SAMPLES_FOLDER)
    return [path for path in files if path.name not in (RECORD_FILE, STAGE_RECIPE_FILE)]


def content_digests(path: Path) -> list[str]:
    """Returns the digests of a file, or of a folder's files. What a user adds to a finished stage is left out."""
    record = StageRecord.read(path)
    if record:
        return [file_digest(path / name) for name in record.files]
    return [file_digest(file) for file in (result_files(path) if path.is_dir() else [path])]


def describe_files(folder: Path, names: list[str]) -> dict[str, WrittenFile]:
    """Returns the size and the digest that each of these files has now."""
    paths = {name: folder / name for name in names}
    return {name: WrittenFile(bytes=path.stat().st_size, sha256=file_digest(path)) for name, path in paths.items()}


def _cached_until_changed(read: Callable[[Path], Value]) -> Callable[[Path], Value]:
    """Keeps a function's result for a file while the file's size and time stay the same."""
    cached = cache(lambda path, _size, _modified: read(path))
    return lambda path: cached(path, path.stat().st_size, path.stat().st_mtime_ns)


@_cached_until_changed
def _rows(path: Path) -> int:
    with path.open("rb") as file:
        return sum(1 for line in file if line.strip())


@_cached_until_changed
def _ends_early(path: Path) -> bool:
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
                    if not line.endswith(b"\n") and line.strip():  # Only the last line can have been cut.
                        json.loads(line)
    except (SafetensorError, ValueError):
        return True
    return False


# Settings


def settings_of(stage: Stage, root: Path) -> Settings:
    """Returns the stage's settings by their dotted keys. A file counts by its content, so moving it changes nothing."""
    return by_dotted_keys(stage_fields(stage, root)) | outside_inputs(stage)


def stage_fields(stage: Stage, root: Path) -> RawConfig:
    """Returns the fields that the stage's result depends on, as nested JSON, with a digest in place of each input."""
    check_inputs(stage, root)
    left_out = {"name", "after", "task", *stage.may_change}
    fields = {key: _with_digests(value, root) for key, value in stage if key not in left_out}
    fields["task"] = stage.task.model_dump(include=set(stage.task_keys))
    return dict(to_jsonable_python(fields))


def by_dotted_keys(fields: RawConfig) -> Settings:
    """Returns nested fields by their dotted keys, without those that are None."""
    return {key: value for key, value in config.flatten(fields).items() if value is not None}


def outside_inputs(stage: Stage) -> Settings:
    """Returns the digests of the user's files, functions and served scorers that the stage uses."""
    digests: Settings = {key: [_content_or_name(name) for name in names] for key, names in stage.user_files.items()}
    task_functions = [name for key, name in stage.task.functions.items() if key in stage.task_keys]
    for name in (*task_functions, *stage.functions, stage.type):
        if name:
            digests[_CODE + name.rpartition("/")[2]] = user_code.digest(name)
    # A folder that is only being read may be someone else's, and may name any host.
    if isinstance(stage, ScoringStage) and not user_code.is_only_reading():
        digests |= {SERVED + key: _served_at(url) for key, url in stage.servers.items()}
    return digests


def fingerprint(value: object) -> str:
    return hashlib.sha256(json.dumps(to_jsonable_python(value), sort_keys=True).encode()).hexdigest()


def as_content(digests: list[str]) -> str:
    """Returns what stands in the settings for the files that have these digests."""
    return _CONTENT + fingerprint(digests)[:32]


def check_inputs(stage: Stage, root: Path) -> None:
    """Refuses a stage that names a file which the finished stages before it have not written."""
    for output in stage.inputs:
        if not (root / output.path).exists():
            files = ", ".join(path.name for path in result_files(root / output.stage))
            raise ConfigError(f"the stage {stage.name} reads {output.path}, but {output.stage} has only {files}")


def check_servers(settings: Settings) -> None:
    """Refuses to begin a stage whose server has not said what it serves, since nothing could match those settings."""
    for key, value in settings.items():
        if key.startswith(SERVED) and value == _UNKNOWN:
            raise ConfigError(f"the server of {key.removeprefix(SERVED)} does not answer. The same command resumes")


def still_hold(saved: Settings | None, now: Settings) -> bool:
    """Says whether a stage that was made with the `saved` settings is what those of `now` would make."""
    return saved is not None and not _changed_keys(saved, now)


def differences(saved: Settings, now: Settings) -> str:
    """Returns a sentence that names each setting and input which differs."""
    phrases = []
    for key in _changed_keys(saved, now):
        old, new = saved.get(key), now.get(key)
        if key.startswith(_CODE) and None in (old, new):
            continue  # The setting that names the function has changed too, and says more.
        if key.startswith((_CODE, SERVED)):
            phrases.append(f"{key} has changed")
        elif _CONTENT in f"{old}{new}":
            phrases.append(f"its input `{key}` has changed")
        else:
            phrases.append(f"{key} was {_shown(old)}, and is {_shown(new)}")
    return "; ".join(phrases)


def _changed_keys(saved: Settings, now: Settings) -> list[str]:
    """Lists the keys that differ. A served scorer counts by its content where both sides know that, or else by its URL.

    The content is unknown if the server is gone, or if the stage is from a release that recorded none.
    """
    ignored = set()
    for key in saved | now:
        if not key.startswith(SERVED):
            continue
        if key not in saved or now.get(key, _UNKNOWN) == _UNKNOWN:
            ignored.add(key)
        elif not now[key].startswith(FUNCTION_PREFIX):  # A function may load another model at another URL.
            ignored.add(key.removeprefix(SERVED))
    return [key for key in saved | now if key not in ignored and saved.get(key) != now.get(key)]


def _shown(value: object) -> str:
    return "not set" if value is None else json.dumps(value, ensure_ascii=False)


def _with_digests(value: object, root: Path) -> object:
    if isinstance(value, Output):
        return as_content(content_digests(root / value.path))
    if isinstance(value, Path):
        return as_content(content_digests(value.expanduser()))
    if isinstance(value, config.Config):
        return value.identity
    if isinstance(value, dict):
        return {key: _with_digests(inner, root) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_with_digests(inner, root) for inner in value]
    return value


def _content_or_name(name: str) -> str:
    """Returns the content of the files that a path or a pattern names. Anything else counts by its name."""
    path = local_file(name)
    if path is None:
        return name
    if path.exists():
        return as_content(content_digests(path))
    matches = files_under(path)
    return as_content([file_digest(file) for file in matches]) if matches else name


def _served_at(url: str) -> str:
    try:
        return served_content(url)
    except ConfigError:  # Only a stage that must run needs its server, and its own check says so.
        return _UNKNOWN
