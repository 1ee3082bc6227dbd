"""The flags and the environment that the CPU adapter gives a run."""

import pytest

from mshep_rl.errors import ConfigError
from mshep_rl.ppo.launcher import prepare
from mshep_rl.ppo.openrlhf.cpu import adapter
from tests.unit.ppo.fakes import plan_of


@pytest.mark.parametrize("flag", ["--ds.packing_samples", "--ds.attn_implementation=flash_attention_2"])
def test_the_cpu_adapter_refuses_what_needs_a_gpu(flag):
    plan = plan_of(flag)
    with pytest.raises(ConfigError, match=flag.partition("=")[0]):
        adapter.adapt_flags(plan.flags, plan.explicit)


@pytest.mark.parametrize(
    ("flags", "dtype"), [("", "fp32"), ("--ds.param_dtype bf16", "fp32"), ("--mshep.cpu_dtype bfloat16", "bf16")]
)
def test_the_adapter_trains_and_generates_in_bfloat16_only_by_our_flag(flags, dtype):
    args, request = prepare(plan_of(flags), gpu=False)
    assert args.ds.param_dtype == dtype
    assert bool(request.variables[adapter.BFLOAT16_VARIABLE]) == (dtype == "bf16")


@pytest.mark.parametrize(
    ("flags", "threads"),
    [
        ("--algo.advantage.estimator reinforce --algo.kl.init_coef 0", "8"),
        ("--algo.kl.init_coef 0", "4"),  # The critic trains beside the actor.
        ("--algo.advantage.estimator reinforce", "4"),  # The reference model reads beside it.
        ("--algo.advantage.estimator reinforce --algo.kl.init_coef 0 --actor.num_gpus_per_node 2", "4"),
        ("--train.async_enable", "2"),
    ],
)
def test_the_adapter_shares_the_cores_unless_the_user_has(flags, threads, monkeypatch):
    monkeypatch.setattr(adapter.os, "sched_getaffinity", lambda _: range(8))
    monkeypatch.setenv("RAY_ADDRESS", "local")
    assert "OMP_NUM_THREADS" not in prepare(plan_of(flags), gpu=False)[1].variables
    monkeypatch.delenv("OMP_NUM_THREADS")
    assert prepare(plan_of(flags), gpu=False)[1].variables["OMP_NUM_THREADS"] == threads


@pytest.mark.parametrize(("gpu", "attention"), [(True, "flash_attention_2"), (False, "sdpa")])
def test_dynamic_batches_are_packed_only_on_a_gpu(gpu, attention):
    args, _ = prepare(plan_of("--train.dynamic_batch_enable"), gpu)
    assert (args.train.dynamic_batch_enable, args.ds.packing_samples) == (True, gpu)
    assert (args.ds.attn_implementation, args.rollout.max_tokens_per_gpu) == (attention, args.train.max_tokens_per_gpu)
