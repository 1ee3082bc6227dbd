"""Command lines for the launcher, whose models and data need not exist."""

from functools import partial

from mshep_rl import config
from mshep_rl.ppo.batch_samples import BatchSample, SampledResponse, SampleWriter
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


def sampled_response(number, advantage, wrong_rank=None, **fields):
    """Returns a response of two steps, with an observation between them. Two responses in a row share a prompt."""
    correct = wrong_rank is None
    usual = {
        "group": (number + 1) // 2,
        "problem": f"problem {(number + 1) // 2}",
        "answer": "7",
        "correct": correct,
        "answered": True,
        "cut_off": False,
        "length": 3,
        "total_reward": 0.25 + correct,
        "orm_score": None,
        "step_scores": [0.9, 0.2],
        "step_credit": None,
        "step_ends": [1, 3],
        "token_ids": [1, 2, 3, 4],
        "tokens": ["look", "\n", "a door", " 7"],
        "is_action": [True, True, False, True],
        "rewards": [-0.25, 0.5, None, float(correct)],
        "terms": {"step": [0, 0.5, None, 0], "outcome": [0, 0, None, float(correct)], "kl": [-0.25, 0, None, 0]},
        "kl": [2.5, 0, None, 0],
        "values": [0.1, 0.2, None, 0.3],
        "advantages": [advantage + 1, advantage, None, advantage - 1],
    }
    return SampledResponse(number=number, mean_advantage=advantage, wrong_rank=wrong_rank, **usual | fields)


def save_sample(folder, iteration, responses=None):
    if responses is None:
        responses = [sampled_response(1, 2), sampled_response(2, -2, 9), sampled_response(5, 0.5, 1)]
        responses.append(sampled_response(6, 0, 2))
    sample = BatchSample(iteration=iteration, batch_responses=64, batch_wrong=9, responses=responses)
    SampleWriter(folder, done=iteration - 1).add(sample)
    return sample
