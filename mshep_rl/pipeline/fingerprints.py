"""Lists all that a stage's result depends on, under the recipe's own keys, and says what has changed."""

import hashlib
import json
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from mshep_rl import config
from mshep_rl.config import user_code
from mshep_rl.data import local_file
from mshep_rl.data.digests import file_digest
from mshep_rl.data.shards import files_under
from mshep_rl.errors import ConfigError
from mshep_rl.pipeline.receipts import content_digests, result_files
from mshep_rl.pipeline.stage import Output, Stage
from mshep_rl.pipeline.stages.scoring import ScoringStage
from mshep_rl.scoring.client import served_content
from mshep_rl.scoring.scorer import OF_A_FUNCTION

Settings = dict[str, Any]

_CONTENT = "content "
_CODE = "the code of "
SERVED = "the scorer served as "
_UNKNOWN = "unknown"


def settings_of(stage: Stage, root: Path) -> Settings:
    """Returns the stage's settings by their dotted keys. A file counts by its content, so moving it changes nothing."""
    return by_dotted_keys(stage_fields(stage, root)) | outside_inputs(stage)


def by_dotted_keys(settings: Settings) -> Settings:
    """Returns nested settings by their dotted keys, without those that are not set."""
    return {key: value for key, value in config.flatten(settings).items() if value is not None}


def stage_fields(stage: Stage, root: Path) -> Settings:
    """Returns the fields that the stage's result depends on, as JSON, with a digest in place of each input."""
    check_inputs(stage, root)
    left_out = {"name", "after", "task", *stage.may_change}
    fields = {key: _value(value, root) for key, value in stage if key not in left_out}
    fields["task"] = stage.task.model_dump(include=set(stage.task_keys))
    return dict(to_jsonable_python(fields))


def outside_inputs(stage: Stage) -> Settings:
    """Returns the digests of the user's files, functions and served scorers that the stage uses."""
    digests: Settings = {}
    for key, names in stage.user_files.items():
        digests[key] = [_content_or_name(name) for name in names]
    task_functions = [name for key, name in stage.task.functions.items() if key in stage.task_keys]
    for name in filter(None, (*task_functions, *stage.functions, stage.type)):
        digests[_CODE + name.rpartition("/")[2]] = user_code.digest(name)
    if isinstance(stage, ScoringStage) and not user_code.is_only_reading():  # Another's folder may name any host.
        digests |= {SERVED + key: _served_at(url) for key, url in stage.servers.items()}
    return digests


def still_hold(saved: Settings | None, now: Settings) -> bool:
    """Says whether a stage that was made with the `saved` settings is what those of `now` would make."""
    if saved is None:
        return False
    saved, now = _comparable(saved, now)
    return saved == now


def check_servers(settings: Settings) -> None:
    """Refuses to begin a stage whose server has not said what it serves, since nothing could match those settings."""
    for key, value in settings.items():
        if key.startswith(SERVED) and value == _UNKNOWN:
            raise ConfigError(f"the server of {key.removeprefix(SERVED)} does not answer. The same command resumes")


def check_inputs(stage: Stage, root: Path) -> None:
    """Refuses a stage that names a file which the finished stages before it have not written."""
    for output in stage.inputs:
        if not (root / output.path).exists():
            files = ", ".join(path.name for path in result_files(root / output.stage))
            raise ConfigError(f"the stage {stage.name} reads {output.path}, but {output.stage} has only {files}")


def fingerprint(settings: Any) -> str:
    return hashlib.sha256(json.dumps(to_jsonable_python(settings), sort_keys=True).encode()).hexdigest()


def differences(before: Settings, now: Settings) -> str:
    """Returns a sentence that names each setting and input which differs."""
    (before, now), found = _comparable(before, now), []
    for key in before | now:
        old, new = before.get(key), now.get(key)
        if old == new or (key.startswith(_CODE) and None in (old, new)):
            continue
        if key.startswith((_CODE, SERVED)):
            found.append(f"{key} has changed")
        elif _CONTENT in f"{old}{new}":
            found.append(f"its input `{key}` has changed")
        else:
            found.append(f"{key} was {_shown(old)}, and is {_shown(new)}")
    return "; ".join(found)


def _comparable(before: Settings, now: Settings) -> tuple[Settings, Settings]:
    """Leaves out a served scorer's content where one side lacks it, and its URL where the content says all.

    The content is lacking if the server is gone, or if the stage is from a release that recorded none.
    """
    left_out = set()
    for key in before | now:
        if not key.startswith(SERVED):
            continue
        if key not in before or now.get(key, _UNKNOWN) == _UNKNOWN:
            left_out.add(key)
        elif not now[key].startswith(OF_A_FUNCTION):
            left_out.add(key.removeprefix(SERVED))
    before, now = ({key: value for key, value in own.items() if key not in left_out} for own in (before, now))
    return before, now


def _served_at(url: str) -> str:
    try:
        return served_content(url)
    except ConfigError:  # Only a stage that must run needs its server, and its own check says so.
        return _UNKNOWN


def _shown(value: Any) -> str:
    return "not set" if value is None else json.dumps(value, ensure_ascii=False)


def _value(value: Any, root: Path) -> Any:
    if isinstance(value, Output):
        return _content(root / value.path)
    if isinstance(value, Path):
        return _content(value.expanduser())
    if isinstance(value, config.Config):
        return value.identity
    if isinstance(value, dict):
        return {key: _value(inner, root) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_value(inner, root) for inner in value]
    return value


def _content_or_name(name: str) -> str:
    path = local_file(name)
    if path and not path.exists() and (matches := files_under(path)):
        return _CONTENT + fingerprint(list(map(file_digest, matches)))[:32]
    return _content(path) if path and path.exists() else name


def _content(path: Path) -> str:
    return _CONTENT + fingerprint(content_digests(path))[:32]
