"""Command lines for the launcher, whose models and data need not exist."""

from functools import partial

from mshep_rl import config
from mshep_rl.ppo.flags import read_flags
from mshep_rl.shaping import Shaping

OPENRLHF_FLAGS = "--actor.model_name_or_path m --data.prompt_dataset d --data.label_key answer --vllm.num_engines 1"
STEP_PPO_FLAGS = f"{OPENRLHF_FLAGS} --mshep.env lab --mshep.shaping clip --mshep.prm URL"


def plan_of(flags=""):
    """Returns the plan of a run with step rewards and these further flags."""
    return read_flags(f"{STEP_PPO_FLAGS} {flags}".split())


def plan_with_shaping(settings, flags=""):
    """Returns the plan of a run whose shaping config has step rewards and these `KEY=VALUE` settings."""
    tree = config.override({"step": {}}, *settings.split())
    return read_flags(f"{STEP_PPO_FLAGS} {flags}".split(), find_shaping=partial(config.validate, Shaping, tree))


def rewards_for(prm, shaping="paper"):
    """Returns the reward settings of a run with this PRM and this shaping config."""
    return plan_of(f"--mshep.shaping {shaping} --mshep.prm {prm}").rewards
