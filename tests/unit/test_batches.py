"""Holds our rule for sharing a batch to OpenRLHF's way of dealing it out."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mshep_rl.errors import ConfigError
from mshep_rl.ppo import batches, checks
from mshep_rl.ppo.flags import read_flags

BASE = """--actor.model_name_or_path m --data.prompt_dataset d --data.label_key a --vllm.num_engines 1 --mshep.env lab
--mshep.shaping outcome"""
DEFAULTS = read_flags(BASE.split()).flags


def on(ranks, **flags):
    counts = {f"{model}.num_gpus_per_node": ranks for model in ("actor", "critic", "ref")}
    return DEFAULTS | counts | {name.replace("__", "."): value for name, value in flags.items()}


def dealt(rollouts, micro, ranks):
    """The micro-batches' sizes on each rank, as `async_run_method_batch` deals them."""
    sizes = [len(range(rollouts)[start : start + micro]) for start in range(0, rollouts, micro)]
    chunk = math.ceil(len(sizes) / ranks)
    return [sizes[rank * chunk : (rank + 1) * chunk] for rank in range(ranks)]


@given(*(st.integers(1, most) for most in (60, 3, 5, 5, 4)), st.sampled_from([2, 3]))
def test_a_batch_is_accepted_just_when_all_ranks_make_as_many_passes(prompts, group, micro, a_pass, ranks, stage):
    sizes = {"rollout__micro_batch_size": micro, "train__micro_batch_size": a_pass, "rollout__batch_size": 61}
    flags = on(ranks, rollout__n_samples_per_prompt=group, ds__zero_stage=stage, **sizes)
    shares = dealt(prompts * group, micro, ranks)
    passes, forward_passes = {sum(share) // a_pass for share in shares}, set(map(len, shares))
    in_step = len(passes) == 1 and 0 not in passes and (stage < 3 or len(forward_passes) == 1)
    assert batches.can_share(prompts, flags) == in_step
    if kept := batches.usable(prompts, flags):
        assert kept <= prompts and {sum(share) % a_pass for share in dealt(kept * group, micro, ranks)} == {0}


@pytest.mark.parametrize(("prompts", "iterations", "left_out"), [(32, 2, 0), (28, 2, 4), (24, 2, 0), (20, 1, 4)])
def test_the_short_last_batch(prompts, iterations, left_out):
    flags = on(2, rollout__batch_size=16, rollout__micro_batch_size=4, train__micro_batch_size=4)
    assert batches.schedule(prompts, flags) == (iterations, left_out)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--rollout.batch_size 1024", "batch_size 1024 gives 1024 rollouts.* use 1008 or 1064"),
        ("--rollout.batch_size 512", "use 504 or 560"),
        ("--train.batch_size 128", "which is 28: use 112 or 140"),
        ("--ref.num_gpus_per_node 3", "7 actor, 7 critic, 3 ref"),
        ("--ds.ring_attn_size 2", "7 GPUs must be a multiple"),
        ("--train.dynamic_batch_enable --critic.num_gpus_per_node 4", "give each model as many GPUs"),
    ],
)
def test_sizes_that_cannot_divide_are_refused_with_the_nearest_that_can(flags, message):
    line = f"""{BASE} --actor.num_gpus_per_node 7 --critic.num_gpus_per_node 7 --ref.num_gpus_per_node 7
        --ds.zero_stage 3
        --rollout.batch_size 896 --rollout.micro_batch_size 8 --train.batch_size 224 --train.micro_batch_size 4"""
    checks.flags_here(read_flags(line.split()), gpu=True)
    with pytest.raises(ConfigError, match=message):
        checks.flags_here(read_flags(f"{line} {flags}".split()), gpu=True)
