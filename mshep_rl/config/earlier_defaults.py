"""The defaults of earlier releases. Work that such a release began goes on under them.

The same command then gives the same settings as before, so no finished work is done again. This module says which
runs, ablations and labelling files were begun that way, and what the defaults were.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import Literal, TypeVar

from mshep_rl import config
from mshep_rl.config import RawConfig
from mshep_rl.config.upgrade import ADDED_KEYS, upgrade

LabelingSettings = TypeVar("LabelingSettings", bound=config.Config)

DEFAULT_SHAPING = "clip"
"""The shaping that the name `default` stood for."""

_CLIP = {"weight": 1.0, "transforms": [{"type": "clip", "at": 0.5}]}
_PPO = {
    "kl": {"coef": 0.04, "placement": "reward"},
    "advantage": {"estimator": "gae", "gamma": 1.0, "lambda": 1.0},
}
_UNSHARED = {"label.strategy": "exact", "label.share": False}
_RECIPES: dict[str, RawConfig] = {
    "lab": {"label.strategy": "fast", "ppo.shaping": {"step": _CLIP, "terminal": {"outcome_weight": 0}, **_PPO}},
    "lab-transfer": {"label": {"strategy": "adaptive", "adaptive": {"error_rate": 0.2, "keep_rollouts": 4}}},
    "smollm2-counting": {
        "label.strategy": "fast",
        "label.drop_unsolved": True,
        "ppo.shaping": {
            "step": {"weight": 1.0, "transforms": []},
            "terminal": {"outcome_weight": 0, "no_answer": -1.0},
            "kl": {"placement": "none"},
            "advantage": {"estimator": "reinforce", "gamma": 0.0, "clock": "step"},
        },
    },
    "smollm2-gsm8k": {
        "label.strategy": "paper",
        "label.adaptive": {},
        "ppo.shaping": {"step": _CLIP, "terminal": {"outcome_weight": 1.0}, **_PPO},
    },
    "mistral-7b-gsm8k": _UNSHARED,
    "qwen3-0.6b-gsm8k": _UNSHARED,
}
"""What each shipped recipe said, where it now says something else."""


def apply_to_run(recipe: RawConfig, folder: Path | None) -> bool:
    """Says whether a recipe gets the earlier defaults: it asks for them, or its run folder was begun with them."""
    if _has_earlier_defaults(recipe):
        return True
    if "defaults" in recipe or folder is None:
        return False
    return _has_earlier_defaults(_saved_recipe(folder))


def apply_to_ablation(saved_file: Path, run_folders: Iterable[Path]) -> bool:
    """Says whether an earlier release began an ablation, given its ablation.yaml and the folders of its runs.

    An arm that asks for `defaults=1` itself says nothing about the others.
    """
    if saved_file.is_file() and saved_file.stat().st_size:
        shared = config.read_yaml(saved_file).get("shared") or {}
        if shared.get("defaults") == 1:  # This release has resumed it before.
            return True
    recipes = map(_saved_recipe, run_folders)
    return any(_has_earlier_defaults(recipe) and "defaults" not in recipe for recipe in recipes)


def step_version_in(saved: RawConfig) -> Literal[1, 2] | None:
    """Returns the `step_version` of the task in saved settings, or None if they have no task."""
    keys = config.flatten(saved)
    if "task.step_rule" not in keys:
        return None
    return 2 if keys.get("task.step_version") == 2 else 1


def step_versions_of(run_folders: Iterable[Path]) -> set[int]:
    """Returns the `step_version` of each of the folders that holds a run."""
    return set(filter(None, (step_version_in(_saved_recipe(folder)) for folder in run_folders)))


def ablation_has_earlier_steps(saved_file: Path, run_folders: Iterable[Path]) -> bool:
    """Says whether an ablation was begun before tasks had a `step_version`. The arguments are `apply_to_ablation`'s."""
    saved = config.read_yaml(saved_file) if saved_file.is_file() and saved_file.stat().st_size else {}
    if config.flatten(saved).get("shared.task.step_version") == 1:  # This release has resumed it before.
        return True
    return any("task" in recipe and "step_version" not in recipe["task"] for recipe in map(_saved_recipe, run_folders))


def with_step_version(recipe: RawConfig, folder: Path | None, of_given_prm: int | None) -> RawConfig:
    """Returns the recipe with the `step_version` of its run, or else of its given PRM, unless it sets its own."""
    task = recipe.get("task")
    if not isinstance(task, dict) or "step_version" in task:
        return recipe
    is_earlier = recipe.get("defaults") == 1 or "libraries" in recipe  # Today's saved recipes have a `step_version`.
    version = step_version_in(_saved_recipe(folder) if folder else {}) or (1 if is_earlier else of_given_prm or 2)
    return recipe | {"task": task | {"step_version": version}}


def labeling_as_begun(settings: LabelingSettings, begun_with: RawConfig) -> LabelingSettings:
    """Returns labelling settings under the earlier defaults, if the header of their file's journal has those."""
    keys = {"strategy", "share", "adaptive"}
    given = settings.model_dump(include=keys, exclude_unset=True)
    earlier = settings.model_validate(filled_in_labeling(given))
    expected = config.flatten({key: value for key, value in earlier.identity.items() if key in keys})
    if expected.items() <= upgrade(begun_with, expected).items():
        return settings.model_copy(update={key: getattr(earlier, key) for key in keys})
    return settings


def shipped_recipes() -> dict[Path, RawConfig]:
    """Returns, for each shipped recipe's file, the overrides that make it say what it once said."""
    return {(config.shipped("recipes") / f"{name}.yaml").resolve(): keys for name, keys in _RECIPES.items()}


def filled_in(recipe: RawConfig) -> RawConfig:
    """Returns a recipe's keys, with the earlier default for each one that is left out."""
    recipe = {"ignore_audit": True, "label": {}, **recipe, "defaults": 1}
    if isinstance(recipe["label"], dict):
        recipe["label"] = filled_in_labeling(recipe["label"])
    if isinstance(recipe.get("search"), dict):
        recipe["search"] = {"pooling": "min"} | recipe["search"]
    if isinstance(recipe.get("ppo"), dict) and _leaves_the_baseline_to_its_default(recipe["ppo"]):
        recipe = config.override(recipe, ("ppo.shaping.advantage.baseline", "pooled"))
    return recipe


def filled_in_labeling(keys: RawConfig) -> RawConfig:
    """Returns a labelling's keys, with the earlier default for each one that is left out."""
    keys = {"strategy": "exact", "share": True, **keys}
    if keys["strategy"] == "adaptive" and isinstance(keys.get("adaptive", {}), dict):
        keys["adaptive"] = ADDED_KEYS["adaptive"] | keys.get("adaptive", {})
    return keys


def _leaves_the_baseline_to_its_default(ppo: RawConfig) -> bool:
    """Says whether PPO has step rewards under `group_norm`, where the baseline matters, and names none."""
    keys = config.flatten(ppo)
    estimators = [value for key, value in keys.items() if key.endswith("advantage.estimator")]
    has_step_rewards = "shaping.step.transforms" in keys or "shaping.step.weight" in keys
    return "group_norm" in estimators and has_step_rewards and not keys.get("shaping.advantage.baseline")


def _has_earlier_defaults(recipe: RawConfig) -> bool:
    if "defaults" in recipe:
        return bool(recipe["defaults"] == 1)
    return "libraries" in recipe  # Every release saves `libraries`, but the earlier ones saved no `defaults`.


def _saved_recipe(folder: Path) -> RawConfig:
    file = folder.expanduser() / "config.yaml"
    return config.read_yaml(file) if file.is_file() else {}
