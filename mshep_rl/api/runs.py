"""Runs a recipe from Python."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from mshep_rl import config
from mshep_rl.config import user_code
from mshep_rl.pipeline import runner
from mshep_rl.pipeline.recipe import Recipe, load_recipe
from mshep_rl.pipeline.results import Run, load_run
from mshep_rl.runtime.progress import shown

FUNCTIONS_FOLDER = ".functions"


def run(
    recipe: str | Path | Mapping[str, Any] | Recipe,
    out: str | Path,
    overrides: Mapping[str, Any] | Sequence[str] = (),
    *,
    until: str | None = None,
) -> Run:
    """Runs the recipe's stages that `out` lacks, as `mshep run` does, and returns the results.

    `overrides` maps dotted keys to values. Wherever a key takes a `module:name`, it also takes the function itself.
    """
    from mshep_rl.experiments.report import write_report

    folder = Path(out).expanduser()
    changes = overrides.items() if isinstance(overrides, Mapping) else map(config.parse_setting, overrides)
    source = recipe if isinstance(recipe, str | Path) else _plain(recipe, folder)
    loaded = load_recipe(source, [(key, _plain(value, folder)) for key, value in changes], folder)
    with shown():
        runner.run(loaded, folder, until)
        write_report(folder)
    return load_run(folder)


def _plain(value: Any, folder: Path) -> Any:
    """Returns the value as YAML could hold it, since each stage reads the recipe in a process of its own."""
    if isinstance(value, BaseModel):
        value = value.model_dump(mode="json", by_alias=True, exclude_unset=True)
    if isinstance(value, Mapping):
        return {key: _plain(inner, folder) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(inner, folder) for inner in value]
    if isinstance(value, Path):
        return str(value)
    if user_code.is_function_name(value) and value.startswith("__main__:"):
        value = user_code.find(value)
    if callable(value) or hasattr(value, "score"):
        return user_code.name_for_other_processes(value, folder / FUNCTIONS_FOLDER)
    return value
