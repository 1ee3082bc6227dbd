"""The defaults of earlier releases, under which a run that one of them began goes on.

The same command then gives the values in the run's config.yaml, so no finished stage is done again.
"""

from pathlib import Path
from typing import Any

from mshep_rl import config
from mshep_rl.config.upgrade import ADDED_KEYS

DEFAULT_SHAPING = "clip"

_CLIP = {"weight": 1.0, "transforms": [{"type": "clip", "at": 0.5}]}
_PPO = {
    "kl": {"coef": 0.04, "placement": "reward"},
    "advantage": {"estimator": "gae", "gamma": 1.0, "lambda": 1.0},
}
_UNSHARED = {"label.strategy": "exact", "label.share": False}
_RECIPES: dict[str, dict[str, Any]] = {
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


def shipped_recipes() -> dict[Path, dict[str, Any]]:
    """Returns those earlier keys, by the recipe's file."""
    return {(config.shipped("recipes") / f"{name}.yaml").resolve(): keys for name, keys in _RECIPES.items()}


def apply_to(tree: dict[str, Any]) -> bool:
    """Says whether a recipe's keys ask for the earlier defaults. Earlier releases saved no `defaults`."""
    return tree.get("defaults", 1 if "libraries" in tree else None) == 1


def began_with_them(folder: Path) -> bool:
    return apply_to(_saved_config(folder))


def saved_by_an_earlier_release(folder: Path) -> bool:
    """Says whether a run folder's config.yaml is still as that release wrote it."""
    saved = _saved_config(folder)
    return apply_to(saved) and "defaults" not in saved


def _saved_config(folder: Path) -> dict[str, Any]:
    file = folder.expanduser() / "config.yaml"
    return config.read_yaml(file) if file.is_file() else {}


def filled_in(tree: dict[str, Any]) -> dict[str, Any]:
    """Returns a recipe's keys, with the earlier default for each one that is left out."""
    tree = {"ignore_audit": True, "label": {}, **tree, "defaults": 1}
    if isinstance(tree["label"], dict):
        tree["label"] = filled_in_labeling(tree["label"])
    if isinstance(tree.get("search"), dict):
        tree["search"] = {"pooling": "min"} | tree["search"]
    ppo = config.flatten(tree["ppo"]) if isinstance(tree.get("ppo"), dict) else {}
    estimators = [value for key, value in ppo.items() if key.endswith("advantage.estimator")]
    pays_steps = "shaping.step.transforms" in ppo or "shaping.step.weight" in ppo
    if "group_norm" in estimators and pays_steps and not ppo.get("shaping.advantage.baseline"):
        tree = config.override(tree, ("ppo.shaping.advantage.baseline", "pooled"))
    return tree


def filled_in_labeling(keys: dict[str, Any]) -> dict[str, Any]:
    """Returns a labelling's keys, with the earlier default for each one that is left out."""
    keys = {"strategy": "exact", "share": True, **keys}
    if keys["strategy"] == "adaptive" and isinstance(keys.get("adaptive", {}), dict):
        keys["adaptive"] = ADDED_KEYS["adaptive"] | keys.get("adaptive", {})
    return keys
