"""Recognises the stages that an earlier release saved in a form that `config/upgrade.py` cannot read.

Format version 1 saved only a hash of each stage's settings, and version 2 did so for an unfinished stage. The hash is
worked out again here as that version did it. If it still holds, the stage is what today's settings would make.
Nothing that was saved is rewritten.
"""

import hashlib
import re
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

from pydantic_core import to_jsonable_python

from mshep_rl import config
from mshep_rl.config import RawConfig, user_code
from mshep_rl.config.upgrade import upgrade, without_added_keys
from mshep_rl.data import local_file
from mshep_rl.data.files import file_digest
from mshep_rl.errors import ConfigError
from mshep_rl.pipeline.budget import budget
from mshep_rl.pipeline.plan import plan
from mshep_rl.pipeline.recipe import STAGE_RECIPE_FILE, Recipe, load_recipe
from mshep_rl.pipeline.stage import Stage
from mshep_rl.pipeline.stage_record import (
    SERVED,
    Settings,
    as_content,
    by_dotted_keys,
    content_digests,
    fingerprint,
    outside_inputs,
    settings_of,
    stage_fields,
)
from mshep_rl.pipeline.stages.label import LabelStage
from mshep_rl.scoring.card import load_card

_BASELINE = "ppo.shaping.advantage.baseline"

# The changes to the shipped cards rerun nothing where a recipe gives a card's name. Nor may they where it gives a
# card's path, although a path counts by its content.
_POOLING_LINE = re.compile(rb"^  pooling: .*\n", re.MULTILINE)
"""The line that each shipped card has gained since version 2."""
_VERSION_1_CARDS = {
    "llama3.1-8b-prm-deepseek-data": "e0b9f3210f0c594052ebd3118ccae555e62b045da9543e3c6c4efe9f00f70288",
    "llama3.1-8b-prm-mistral-data": "655886fea8c753ac8f8d319fd173a66ce6998fce7aa7cf5c0ae9184653e950c7",
    "math-shepherd-mistral-7b-prm": "2d0eec0a6ca6c4f03955d92672d4fa3bd8791035bb232b3fc0f4553f42ac2356",
    "qwen2.5-math-prm-7b": "3b184f565444ef594afb834597441099ab7aeaace91098758a606a57f6c5a70c",
}
"""The digest that each shipped card had in version 1."""


def upgraded(saved: Settings, now: Settings) -> Settings:
    """Returns the settings that version 2 or a later one has `saved`, in the form of those of `now`."""
    saved, earlier = upgrade(saved, now), _with_version_2_cards(now)
    return {key: now[key] if key in now and value == earlier[key] else value for key, value in saved.items()}


def _with_version_2_cards(settings: Settings) -> Settings:
    earlier = dict(settings)
    for key in settings.keys() & {"scorers.prm", "scorers.orm"}:
        if isinstance(settings[key], list):  # A given scorer counts by its card, and then by its weights.
            card, *weights = settings[key]
            earlier[key] = [_version_2_cards().get(card, card), *weights]
    return earlier


@cache
def _version_2_cards() -> dict[str, str]:
    """Maps the content of each shipped card to the content that it had without its `pooling` line."""
    contents = {}
    for card in config.shipped("reward_models").glob("*.yaml"):
        earlier_digest = hashlib.sha256(_POOLING_LINE.sub(b"", card.read_bytes())).hexdigest()
        contents[as_content([file_digest(card)])] = as_content([earlier_digest])
    return contents


def version_2_fingerprints(stage: Stage, root: Path) -> set[str]:
    """Returns the hashes with which version 2 may have marked the stage's unfinished work."""
    fields = stage_fields(stage, root)
    if isinstance(stage, LabelStage):  # That version hashed these keys whether or not their methods were in use.
        fields["label"] |= stage.label.model_dump(mode="json", include={"nli_model", "consensus"})
    settings = by_dotted_keys(without_added_keys(fields)) | outside_inputs(stage)
    # That version knew a served scorer by its URL alone.
    settings = {key: value for key, value in _with_version_2_cards(settings).items() if not key.startswith(SERVED)}
    hashes = {fingerprint(settings)}
    if by_dotted_keys(fields).get(_BASELINE) == "pooled":  # It hashed this default only if the recipe spelled it out.
        hashes.add(fingerprint(settings | {_BASELINE: "pooled"}))
    return hashes


class Version1Parts(NamedTuple):
    """What version 1 hashed for one stage."""

    settings: list[object]
    inputs: list[str]
    """The files and folders that it read in the run folder."""
    user_files: list[Path]


@user_code.only_reading()
def version_1_settings(folder: Path, name: str, saved_hash: str, recipe: Recipe, root: Path) -> Settings | None:
    """Returns today's settings of the stage in `folder`, if its `saved_hash` holds for the inputs in `root`.

    The recipe that the stage ran under is tried first. The present `recipe` is tried too, since files may have moved.
    """
    file = folder / STAGE_RECIPE_FILE
    saved_recipe = _saved_recipe(file, file.stat().st_mtime_ns) if file.is_file() else None
    for candidate in (saved_recipe, recipe):
        with suppress(OSError, ConfigError):  # An input that it read is gone.
            if candidate is None or _version_1_fingerprint(candidate, name, root) != saved_hash:
                continue
            for stage in plan(candidate.model_copy(update={"stages": {}})):  # Version 1 had no stages of a user's.
                if stage.name == name:
                    return settings_of(stage, root)
    return None


@lru_cache(maxsize=1024)
def _saved_recipe(path: Path, _cache_key: int) -> Recipe | None:
    try:
        return load_recipe(path)
    except ConfigError:
        return None


def _version_1_fingerprint(recipe: Recipe, name: str, root: Path) -> str | None:
    parts = version_1_parts(recipe).get(name)
    if parts is None:
        return None
    cards = config.shipped("reward_models")
    earlier = {file_digest(cards / f"{card}.yaml"): digest for card, digest in _VERSION_1_CARDS.items()}
    digests = [content_digests(root / path) for path in parts.inputs]
    digests += [[earlier.get(digest, digest) for digest in content_digests(path)] for path in parts.user_files]
    return fingerprint([parts.settings, digests])


def version_1_parts(recipe: Recipe) -> dict[str, Version1Parts]:
    """Returns what went into each stage's hash. A recipe that version 1 could not have run has none."""
    later_features = (recipe.rounds > 1, recipe.task.functions, recipe.models, recipe.verify_model, recipe.retrain)
    if not recipe.sft or not recipe.prm or any(later_features):
        return {}
    common: list[object] = [recipe.seed, _as_hashed(recipe.task.rules, "task")]
    if recipe.cpu_dtype != "float32":
        common.append(recipe.cpu_dtype)
    data, trained = recipe.data, list(recipe.trained_reward_models)
    prompts = f"data/{recipe.split_for('ppo')}.jsonl"
    parts: dict[str, Version1Parts] = {}

    def add(name: str, settings: list[object], inputs: list[str], user_files: list[Path]) -> None:
        parts[name] = Version1Parts([common, *settings], inputs, user_files)

    def generation(section: config.Config, key: str = "") -> list[object]:
        engine = getattr(section, "engine", None) or recipe.engine
        return [_as_hashed(section.identity, key), engine.precision]

    sources = data.sources(recipe.task)
    names, files = _names_and_files(*sources.values())
    sizes = data.model_dump(exclude={"sft_source", "ppo_source", "verify_source"})
    answer_form = recipe.task.answer_form if data.sft_source or data.ppo_source else None
    parts["data"] = Version1Parts([list(sources), names, sizes, answer_form], [], files)

    names, files = (["lab"], []) if recipe.model == "lab" else _names_and_files(recipe.model)
    add("sft", [_as_hashed(recipe.sft.identity), names], [f"data/{recipe.split_for('sft')}.jsonl"], files)

    _, files = _names_and_files(*recipe.sample.models)
    add("sample", [generation(recipe.sample)], ["data/train.jsonl", "sft"], files)

    if recipe.given.labels:
        names, files = _names_and_files(recipe.given.labels)
        add("label", [names, data.skip_bad_rows], ["data"], files)
    else:
        _, files = _names_and_files(recipe.label.completer)
        add("label", [generation(recipe.label), recipe.task.oracle], ["sft", "sample"], files)

    names, files = _names_and_files(recipe.reward_base)
    for kind in trained:
        base = [] if recipe.reward_base else ["sft"]
        solutions = "label" if kind == "prm" or recipe.given.labels else "sample"
        add(kind, [_as_hashed(recipe.trainings[kind].identity), names], [*base, solutions], files)

    names, files = _given_scorers(recipe.given.prm, recipe.given.orm)
    for name, model in (("verify", "sft"), ("verify_policy", recipe.method)):
        inputs = ["data/validation.jsonl", f"data/{recipe.split_for('verify')}.jsonl", model, *trained]
        add(name, [generation(recipe.verify), names], inputs, files)

    if recipe.method == "rft":
        add("rollouts", [budget(recipe.ppo), recipe.engine.precision], [prompts, "sft"], [])
        add("rft", [_as_hashed(recipe.rft.identity)], ["sft", "rollouts"], [])

    if recipe.method == "ppo":
        used = recipe.ppo.reward_models
        names, files = _given_scorers(*(getattr(recipe.given, kind) for kind in used))
        code = [user_code.source_file(function) for function in recipe.ppo.shaping.functions]
        files += [file for file in code if file]
        ppo = recipe.ppo.model_dump(by_alias=True) | {"shaping": recipe.ppo.shaping_identity}
        inputs = [prompts, "sft", *(kind for kind in used if kind in trained)]
        add("ppo", [_as_hashed(ppo, "ppo"), names], inputs, files)

    inputs = ["data/validation.jsonl", "data/test.jsonl", "sft", recipe.method]
    add("evaluate", [generation(recipe.evaluate, "evaluate")], inputs, [])
    return parts


def _as_hashed(settings: RawConfig, section: str = "") -> RawConfig:
    return without_added_keys(to_jsonable_python(settings), section)


def _given_scorers(*scorers: str | None) -> tuple[list[str | None], list[Path]]:
    """Returns the scorers' names as they were hashed, and their files with those of the weights that a card names."""
    names, paths = _names_and_files(*scorers)
    _, weights = _names_and_files(*(load_card(path).weights for path in paths if path.is_file()))
    return names, paths + weights


def _names_and_files(*names: str | None) -> tuple[list[str | None], list[Path]]:
    """Returns the names as they were hashed, and the paths of those that are on disk, which counted by content."""
    paths = {name: local_file(name) for name in names if name}
    on_disk = {name: path for name, path in paths.items() if path and path.exists()}
    hashed_names = ["on disk" if name in on_disk else name for name in names]
    return hashed_names, [on_disk[name] for name in names if name in on_disk]
