"""Makes a stage of the user's own from its keys in a recipe."""

import inspect
import re
from collections.abc import Sequence
from typing import Any

from mshep_rl import config
from mshep_rl.config import user_code
from mshep_rl.errors import ConfigError
from mshep_rl.pipeline.recipe import Recipe
from mshep_rl.pipeline.stage import TRIAL_FOLDER, Stage

_RESERVED = ("logs", "superseded", "commands", "sizes", "reasons", "estimates", TRIAL_FOLDER)
"""The other folders of a run, and the other keys of a dry run's JSON."""


def users_stage(name: str, keys: dict[str, Any], recipe: Recipe, earlier: Sequence[str]) -> Stage:
    """`earlier` names the stages before it."""
    if not re.fullmatch(r"[a-z]\w*", name, re.ASCII) or name in (*earlier, *_RESERVED):
        raise ConfigError(f"stages.{name}: a stage needs a new name, of letters, digits and underscores")
    type_name = keys.get("type")
    kind = user_code.find(str(type_name)) if user_code.is_function_name(type_name) else None
    if not (inspect.isclass(kind) and issubclass(kind, Stage)) or kind.run is Stage.run:
        raise ConfigError(f"stages.{name}.type must be the module:Class of a mshep_rl.Stage that has a `run`")
    stage = config.validate(kind, keys | {"name": name, "task": recipe.task, "seed": recipe.seed}, f"stages.{name}")
    if unknown := sorted({*stage.needs, *stage.after} - set(earlier)):
        raise ConfigError(f"stages.{name} needs the stage {unknown[0]}, but those before it are {', '.join(earlier)}")
    return stage
