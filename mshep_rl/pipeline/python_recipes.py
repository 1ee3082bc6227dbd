"""Loads a recipe that a Python program gives, whose values may be functions, paths and settings objects."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from mshep_rl import config
from mshep_rl.config import user_code
from mshep_rl.pipeline.recipe import Recipe, load_recipe

FUNCTIONS_FOLDER = ".functions"
"""Where a run folder keeps the pickled functions of a script or a notebook."""


def load_python_recipe(
    recipe: str | Path | Mapping[str, Any] | Recipe, overrides: Mapping[str, Any] | Sequence[str], folder: Path
) -> Recipe:
    """Returns the recipe with its overrides. A function that no other process could import is saved in `folder`."""
    changes = overrides.items() if isinstance(overrides, Mapping) else map(config.parse_setting, overrides)
    source = recipe if isinstance(recipe, str | Path) else _as_yaml_value(recipe, folder)
    return load_recipe(source, [(key, _as_yaml_value(value, folder)) for key, value in changes], folder)


def _as_yaml_value(value: Any, folder: Path) -> Any:
    """Returns the value as YAML could hold it, since each stage reads the recipe in a process of its own."""
    if isinstance(value, BaseModel):
        value = value.model_dump(mode="json", by_alias=True, exclude_unset=True)
    if isinstance(value, Mapping):
        return {key: _as_yaml_value(inner, folder) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_as_yaml_value(inner, folder) for inner in value]
    if isinstance(value, Path):
        return str(value)
    if user_code.is_function_name(value) and value.startswith("__main__:"):
        value = user_code.find(value)
    if callable(value) or hasattr(value, "score"):
        return user_code.name_for_other_processes(value, folder / FUNCTIONS_FOLDER)
    return value
