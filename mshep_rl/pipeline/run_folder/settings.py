"""Lists all that a stage's result depends on, under the recipe's own keys, and compares two such lists."""

import hashlib
import json
from pathlib import Path

from pydantic_core import to_jsonable_python

from mshep_rl import config
from mshep_rl.config import RawConfig, user_code
from mshep_rl.data import local_file
from mshep_rl.data.digests import file_digest
from mshep_rl.data.sources import files_under
from mshep_rl.errors import ConfigError
from mshep_rl.pipeline.run_folder.record import content_digests, result_files
from mshep_rl.pipeline.stage import Output, Stage
from mshep_rl.pipeline.stages.scoring import ScoringStage
from mshep_rl.scoring.client import served_content
from mshep_rl.scoring.scorer import FUNCTION_PREFIX

Settings = RawConfig
"""JSON values by their dotted keys. Each stage has keys of its own."""

# These words begin saved keys and values, so they cannot change.
_CONTENT = "content "
_CODE = "the code of "
SERVED = "the scorer served as "
_UNKNOWN = "unknown"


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
    digests: Settings = {}
    for key, names in stage.user_files.items():
        digests[key] = [_content_or_name(name) for name in names]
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
