"""Recognises the stages for which an earlier release saved only a hash of the settings.

Format version 1 did that for every stage, and version 2 for an unfinished one. The hash is worked out again here as
that version did it. If it still holds, the stage is what today's settings would make. Nothing saved is rewritten.
"""

from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from mshep_rl.config import user_code
from mshep_rl.config.upgrade import without_added_keys
from mshep_rl.data import local_file
from mshep_rl.errors import ConfigError
from mshep_rl.pipeline.budget import budget
from mshep_rl.pipeline.fingerprints import (
    SERVED,
    Settings,
    by_dotted_keys,
    fingerprint,
    outside_inputs,
    settings_of,
    stage_fields,
)
from mshep_rl.pipeline.plan import plan
from mshep_rl.pipeline.preview import LAB_MODEL
from mshep_rl.pipeline.receipts import RECIPE_FILE, content_digests
from mshep_rl.pipeline.recipe import Recipe, load_recipe
from mshep_rl.pipeline.stage import Stage
from mshep_rl.scoring.card import load_card

Parts = tuple[Any, list[str], list[Path]]
"""A stage's settings, its inputs in the run folder, and the user's files that it reads."""


def version_2_fingerprint(stage: Stage, root: Path) -> str:
    """Returns the hash that marked the stage's unfinished work. It knew a served scorer by its URL alone."""
    settings = by_dotted_keys(without_added_keys(stage_fields(stage, root))) | outside_inputs(stage)
    return fingerprint({key: value for key, value in settings.items() if not key.startswith(SERVED)})


@user_code.only_reading()
def version_1_settings(folder: Path, name: str, recorded: str, recipe: Recipe | None, root: Path) -> Settings | None:
    """Returns today's settings of the stage in `folder`, if its `recorded` fingerprint holds for the inputs in `root`.

    The recipe that the stage ran under is tried first. The present `recipe` is tried too, since files may have moved.
    """
    saved = folder / RECIPE_FILE
    for candidate in (_saved_recipe(saved, saved.stat().st_mtime_ns) if saved.is_file() else None, recipe):
        with suppress(OSError, ConfigError):  # An input that it read is gone.
            if candidate and (parts := parts_by_stage(candidate).get(name)):
                settings, inputs, files = parts
                digests = [content_digests(path) for path in (*(root / path for path in inputs), *files)]
                built_in = candidate.model_copy(update={"stages": {}})  # Version 1 had no stages of a user's.
                stages = [stage for stage in plan(built_in) if stage.name == name]
                if stages and fingerprint([settings, digests]) == recorded:
                    return settings_of(stages[0], root)
    return None


@lru_cache(maxsize=1024)
def _saved_recipe(path: Path, _modified: int) -> Recipe | None:
    try:
        return load_recipe(path)
    except ConfigError:
        return None


def parts_by_stage(recipe: Recipe) -> dict[str, Parts]:
    """Returns what went into each stage's fingerprint. A recipe that version 1 could not have run has none."""
    if not (recipe.sft and recipe.prm) or recipe.rounds > 1 or recipe.task.functions:
        return {}
    if recipe.models or recipe.verify_model or recipe.retrain:
        return {}
    common: list[Any] = [recipe.seed, _as_hashed(recipe.task.rules, "task")]
    if recipe.cpu_dtype != "float32":
        common.append(recipe.cpu_dtype)
    data, prompts = recipe.data, f"data/{recipe.split_for('ppo')}.jsonl"
    sizes = data.model_dump(exclude={"sft_source", "ppo_source", "verify_source"})
    form = recipe.task.answer_form if data.sft_source or data.ppo_source else None
    trained = list(recipe.trained_reward_models)

    def drawing(settings: Any, section: str = "") -> list[Any]:
        engine = getattr(settings, "engine", None) or recipe.engine
        return [_as_hashed(settings.identity, section), engine.precision]

    names, files = _outside(*recipe.sources.values())
    parts: dict[str, Parts] = {"data": ([list(recipe.sources), names, sizes, form], [], files)}
    names, files = ([LAB_MODEL], []) if recipe.model == LAB_MODEL else _outside(recipe.model)
    parts["sft"] = [common, _as_hashed(recipe.sft.identity), names], [f"data/{recipe.split_for('sft')}.jsonl"], files
    parts["sample"] = [common, drawing(recipe.sample)], ["data/train.jsonl", "sft"], _outside(*recipe.sample.models)[1]
    if recipe.given.labels:
        names, files = _outside(recipe.given.labels)
        parts["label"] = [common, names, data.skip_bad_rows], ["data"], files
    else:
        files = _outside(recipe.label.completer)[1]
        parts["label"] = [common, drawing(recipe.label), recipe.task.oracle], ["sft", "sample"], files
    names, files = _outside(recipe.reward_base)
    for kind in trained:
        base = [] if recipe.reward_base else ["sft"]
        solutions = "label" if kind == "prm" or recipe.given.labels else "sample"
        parts[kind] = [common, _as_hashed(getattr(recipe, kind).identity), names], [*base, solutions], files
    names, files = _given(recipe.given.prm, recipe.given.orm)
    for name, policy in (("verify", "sft"), ("verify_policy", recipe.method)):
        inputs = ["data/validation.jsonl", f"data/{recipe.split_for('verify')}.jsonl", policy, *trained]
        parts[name] = [common, drawing(recipe.verify), names], inputs, files
    if recipe.method == "rft":
        parts["rollouts"] = [common, budget(recipe.ppo), recipe.engine.precision], [prompts, "sft"], []
        parts["rft"] = [common, _as_hashed(recipe.rft.identity)], ["sft", "rollouts"], []
    if recipe.method == "ppo":
        paying = recipe.ppo.reward_models
        names, files = _given(*(getattr(recipe.given, kind) for kind in paying))
        files += [file for name in recipe.ppo.shaping.functions if (file := user_code.source_file(name))]
        ppo = recipe.ppo.model_dump(by_alias=True) | {"shaping": recipe.ppo.shaping_identity}
        parts["ppo"] = (
            [common, _as_hashed(ppo, "ppo"), names],
            [prompts, "sft", *(k for k in paying if k in trained)],
            files,
        )
    inputs = ["data/validation.jsonl", "data/test.jsonl", "sft", recipe.method]
    parts["evaluate"] = [common, drawing(recipe.evaluate, "evaluate")], inputs, []
    return parts


def _as_hashed(settings: Settings, section: str = "") -> Settings:
    return without_added_keys(to_jsonable_python(settings), section)


def _given(*models: str | None) -> tuple[list[str | None], list[Path]]:
    names, paths = _outside(*models)
    weights = [load_card(path).weights for path in paths if path.is_file()]
    return names, paths + _outside(*weights)[1]


def _outside(*names: str | None) -> tuple[list[str | None], list[Path]]:
    paths = {name: path for name in names if name and (path := local_file(name)) and path.exists()}
    return ["on disk" if name in paths else name for name in names], [paths[name] for name in names if name in paths]
