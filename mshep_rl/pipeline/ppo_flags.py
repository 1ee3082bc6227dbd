"""Turns a recipe's `ppo` keys into the launcher's arguments."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mshep_rl import config
from mshep_rl.errors import refuse
from mshep_rl.pipeline.budget import BUDGET_FLAGS
from mshep_rl.pipeline.recipe import Ppo
from mshep_rl.ppo.flags import DRY_RUN, make_parser

CHECKPOINTS_A_RUN = 10
VALIDATION_PROMPTS = "validation-prompts.jsonl"
# The launcher runs in the stage's folder: OpenRLHF would split an absolute dataset path at any comma or @ in it.
_FIXED_FLAGS = {
    "mshep.env": "task.yaml",
    "mshep.shaping": "shaping.yaml",
    "data.prompt_dataset": "prompts.jsonl",
    "data.input_key": "prompt",
    "data.label_key": "answer",
    "data.input_template": None,
    "data.apply_chat_template": False,
    "train.num_episodes": 1,
}
_NOT_FOR_RECIPES = {
    *_FIXED_FLAGS,
    *(
        "mshep.prm",
        "mshep.orm",
        "mshep.reward_gpus",
        "mshep.cpu_dtype",
        "reward.remote_url",
        "actor.model_name_or_path",
        "ckpt.output_dir",
    ),
    *("data.max_samples", "train.seed"),
    # These would put a model or data where the stage neither checks nor looks for it.
    *("eval.dataset", "critic.model_name_or_path", "critic.save_value_network", "ckpt.path", "ckpt.load_enable"),
    *("ds.lora.rank", DRY_RUN),
}


def check_names(ppo: Ppo, gpu: bool) -> None:
    known, reasons = vars(make_parser().parse_args([])), []
    for group in ("flags", "gpu_flags"):
        for name in config.flatten(getattr(ppo, group)):
            if name in _NOT_FOR_RECIPES:
                reasons.append(f"ppo.{group}.{name} cannot be set in a recipe: run the launcher yourself for that")
            elif name not in known:
                reasons.append(f"unknown key ppo.{group}.{name}{config.suggest(name, known)}")
            elif group == "gpu_flags" and name in BUDGET_FLAGS:
                reasons.append(f"ppo.gpu_flags.{name} sets the budget, which every machine shares: use ppo.flags")
            elif group == "gpu_flags" and gpu and name in config.flatten(ppo.flags):
                reasons.append(f"ppo.gpu_flags.{name} would hide ppo.flags.{name}: set only the first")
    refuse(reasons)


def own_flags(ppo: Ppo, gpu: bool) -> dict[str, Any]:
    """Returns the flags that the recipe sets for this kind of machine."""
    flags = config.flatten(ppo.flags) | (config.flatten(ppo.gpu_flags) if gpu else {})
    if flags.get("logger.tensorboard_dir"):
        flags["logger.tensorboard_dir"] = Path(str(flags["logger.tensorboard_dir"])).expanduser().resolve()
    return flags


def interval(ppo: Ppo) -> int:
    """Returns the iterations between two checkpoints, and between two points of the validation curve."""
    return max(2, math.ceil(ppo.iterations / CHECKPOINTS_A_RUN))


def validation_flags(ppo: Ppo) -> dict[str, Any]:
    greedy = {"eval.temperature": 0, "eval.n_samples_per_prompt": 1, "ckpt.best_metric_key": "none"}
    return (
        {"eval.dataset": VALIDATION_PROMPTS, "eval.steps": interval(ppo), **greedy} if ppo.validation_problems else {}
    )


def arguments(ppo: Ppo, stage_flags: Mapping[str, Any], gpu: bool) -> list[str]:
    # OpenRLHF deletes old checkpoints before it writes the next, so with fewer than 2 a kill could leave none.
    resuming = {
        "ckpt.load_enable": True,
        "ckpt.save_steps": interval(ppo),
        "ckpt.max_num": None if "ckpt.save_steps" in own_flags(ppo, gpu) else 2,
    }
    words = []
    for name, value in {**_FIXED_FLAGS, **stage_flags, **resuming, **own_flags(ppo, gpu)}.items():
        if isinstance(value, list):
            words += [f"--{name}", *map(str, value)]
        elif value is not None and value is not False:
            words.append(f"--{name}" if value is True else f"--{name}={value}")
    return words
