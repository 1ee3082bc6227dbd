"""Whether a run's models fit the GPUs."""

import re

import pytest

from mshep_rl.errors import ConfigError, Refusals
from mshep_rl.ppo import sizes
from mshep_rl.ppo.checks.machine import check_fit, check_gpu_count, flags_here
from mshep_rl.ppo.stack import FULL
from mshep_rl.runtime import machine
from tests.unit.ppo.fakes import plan_of


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([{"GPU": 8, "CPU": 64}], r"8 \(actor\) \+ 1 \(--mshep.reward_gpus\) = 9 GPUs, and it has 8 free. Give"),
        ([{"GPU": 4.8, "CPU": 64}] * 2, "has 8 free"),
        ([{"CPU": 64}, {"GPU": 9, "CPU": 4}], r"64 \+ 4 CPUs free"),
        ([{"GPU": 9, "CPU": 8}], "8 CPUs free"),
    ],
)
def test_a_placement_that_cannot_fit_is_refused_with_the_sum(nodes, message):
    needed = sizes.gpus_needed(plan_of("--train.colocate_all").flags, reward_gpus=1)
    check_fit(needed, [{"GPU": 9, "CPU": 9}], "it")
    with pytest.raises(ConfigError, match=message):
        check_fit(needed, nodes, "it")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--ref.num_gpus_per_node 4", "the actor and ref need equal"),
        ("--vllm.num_engines 4", "actor's 8 GPUs, not on 4"),
        ("--critic.num_nodes 2", "a critic of 16 GPUs"),
        ("--train.colocate_critic_reward --reward.num_nodes 2", "colocate_critic_reward needs equal"),
    ],
)
def test_models_that_cannot_share_gpus_are_refused(flags, message):
    line = "--train.colocate_all --vllm.num_engines 8"
    flags_here(plan_of(line), FULL)
    with pytest.raises(ConfigError, match=message):
        flags_here(plan_of(f"{line} {flags}"), FULL)


def test_gpus_that_do_not_make_whole_ranks_are_refused():
    with pytest.raises(ConfigError, match="7 GPUs must be a multiple"):
        flags_here(plan_of("--actor.num_gpus_per_node 7 --ds.ring_attn_size 2"), FULL)


@pytest.mark.parametrize("gpus", [1, 2, 8])
@pytest.mark.parametrize("flags", ["", "--vllm.num_engines 4 --vllm.tensor_parallel_size 2 --train.colocate_actor_ref"])
def test_a_run_that_needs_too_many_gpus_is_told_the_flags_that_fit(flags, gpus, monkeypatch):
    monkeypatch.setattr(machine, "gpu_count", lambda: gpus)
    refusals = Refusals()
    check_gpu_count(plan_of(flags), refusals)
    with pytest.raises(ConfigError, match=f"this machine has {gpus}") as refused:
        refusals.raise_all()
    advice = re.search("share them, add (.*)", str(refused.value))[1]
    plan = plan_of(f"{flags} {advice}")
    assert sizes.gpus_needed(flags_here(plan, FULL), plan.reward_gpus) == {"actor": gpus}


def test_an_asynchronous_run_that_fills_the_node_keeps_its_engines_gpus(monkeypatch):
    monkeypatch.setattr(machine, "gpu_count", lambda: 8)
    flags = "--train.async_enable --actor.num_gpus_per_node 1 --vllm.num_engines 7 --algo.kl.init_coef 0"
    refusals = Refusals()
    check_gpu_count(plan_of(f"{flags} --algo.advantage.estimator reinforce"), refusals)
    with pytest.raises(ConfigError, match=r"= 9 GPUs, and this machine has 8: add --train\.colocate_all, which"):
        refusals.raise_all()
