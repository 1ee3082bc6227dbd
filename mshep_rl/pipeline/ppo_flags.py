"""Turns a recipe's `ppo` keys into the launcher's arguments."""

import math
from pathlib import Path

from mshep_rl import config
from mshep_rl.errors import refuse
from mshep_rl.pipeline.budget import BUDGET_FLAGS
from mshep_rl.pipeline.sections import Ppo
from mshep_rl.ppo.flags import DRY_RUN, make_parser
from mshep_rl.ppo.openrlhf.arguments import Flags

CHECKPOINTS_PER_RUN = 10

# The launcher runs in the stage's folder: OpenRLHF would split an absolute dataset path at any comma or @ in it.
TASK_FILE = "task.yaml"
SHAPING_FILE = "shaping.yaml"
PROMPTS_FILE = "prompts.jsonl"
VALIDATION_PROMPTS_FILE = "validation-prompts.jsonl"

_FIXED_FLAGS = {
    "mshep.env": TASK_FILE,
    "mshep.shaping": SHAPING_FILE,
    "data.prompt_dataset": PROMPTS_FILE,
    "data.input_key": "prompt",
    "data.label_key": "answer",
    "data.input_template": None,
    "data.apply_chat_template": False,
    "train.num_episodes": 1,
}
_NOT_FOR_RECIPES = {
    *_FIXED_FLAGS,
    # The recipe's other keys decide these.
    "mshep.prm",
    "mshep.orm",
    "mshep.reward_gpus",
    "mshep.cpu_dtype",
    "reward.remote_url",
    "actor.model_name_or_path",
    "ckpt.output_dir",
    "data.max_samples",
    "train.seed",
    # These would put a model or data where the stage neither checks nor looks for it.
    "eval.dataset",
    "critic.model_name_or_path",
    "critic.save_value_network",
    "ckpt.path",
    "ckpt.load_enable",
    "ds.lora.rank",
    DRY_RUN,
}


def arguments(ppo: Ppo, stage_flags: Flags, gpu: bool) -> list[str]:
    """Returns the launcher's command-line words. The recipe's own flags win over the stage's."""
    own = own_flags(ppo, gpu)
    resuming = {
        "ckpt.load_enable": True,
        "ckpt.save_steps": _interval(ppo),
        # OpenRLHF deletes old checkpoints before it writes the next, so with fewer than 2 a kill could leave none.
        "ckpt.max_num": None if "ckpt.save_steps" in own else 2,
    }
    words = []
    for name, value in {**_FIXED_FLAGS, **stage_flags, **_validation_flags(ppo), **resuming, **own}.items():
        if isinstance(value, list):
            words += [f"--{name}", *map(str, value)]
        elif value is True:
            words.append(f"--{name}")
        elif value is not None and value is not False:
            words.append(f"--{name}={value}")
    return words


def own_flags(ppo: Ppo, gpu: bool) -> Flags:
    """Returns the flags that the recipe sets for this kind of machine."""
    flags = config.flatten(ppo.flags)
    if gpu:
        flags |= config.flatten(ppo.gpu_flags)
    if flags.get("logger.tensorboard_dir"):
        flags["logger.tensorboard_dir"] = Path(str(flags["logger.tensorboard_dir"])).expanduser().resolve()
    return flags


def _validation_flags(ppo: Ppo) -> Flags:
    """Returns the flags that make OpenRLHF measure greedy accuracy on the validation problems as it trains."""
    if not ppo.validation_problems:
        return {}
    return {
        "eval.dataset": VALIDATION_PROMPTS_FILE,
        "eval.steps": _interval(ppo),
        "eval.temperature": 0,
        "eval.n_samples_per_prompt": 1,
        "ckpt.best_metric_key": "none",
    }


def _interval(ppo: Ppo) -> int:
    """Returns the iterations between two checkpoints, and between two points of the validation curve."""
    return max(2, math.ceil(ppo.iterations / CHECKPOINTS_PER_RUN))


def check_names(ppo: Ppo, gpu: bool) -> None:
    """Refuses each flag that the launcher does not have, or that a recipe may not set where it does."""
    known = vars(make_parser().parse_args([]))
    reasons = []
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
