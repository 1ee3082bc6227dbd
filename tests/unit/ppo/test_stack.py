"""The flags and the environment that a run gets, whichever of a GPU, vLLM, flash-attn and nvcc it has."""

import os
from dataclasses import replace
from itertools import product

import pytest
from transformers import LlamaConfig

from mshep_rl.errors import ConfigError
from mshep_rl.models import load_config
from mshep_rl.ppo.launcher import prepare
from mshep_rl.ppo.openrlhf.stand_ins import modules
from mshep_rl.ppo.stack import CPU, FULL, Stack, installed
from mshep_rl.runtime import machine
from tests.unit.ppo.fakes import plan_of

ON_A_GPU = [Stack(True, *parts) for parts in product([True, False], repeat=3)]
A_HYBRID_SCRIPT = """--train.colocate_all --vllm.num_engines 8 --vllm.enable_sleep --ds.enable_sleep
    --ds.packing_samples --ds.attn_implementation flash_attention_2 --train.dynamic_batch_enable --ds.adam_offload"""


@pytest.mark.parametrize("stack", ON_A_GPU)
def test_each_part_is_used_if_it_is_installed(stack, monkeypatch):
    packages = {"vllm": stack.vllm, "flash-attn": stack.flash_attn}
    monkeypatch.setattr(machine, "has_gpu", lambda: True)
    monkeypatch.setattr(machine, "torch_cuda", lambda: "13.0")
    monkeypatch.setattr(machine, "versions", lambda: {name: "1" for name in packages if packages[name]})
    monkeypatch.setattr(machine, "installed_tools", lambda: {"nvcc": "13.0" if stack.nvcc else None, "ninja": "1"})
    assert installed() == stack


@pytest.mark.parametrize("stack", ON_A_GPU)
def test_only_the_missing_parts_are_replaced(stack):
    args, request = prepare(plan_of(A_HYBRID_SCRIPT), stack)
    standing_in = request.variables.get(modules.MISSING_VARIABLE, "")
    assert ("vllm" in standing_in, "flash_attn" in standing_in) == (not stack.vllm, not stack.flash_attn)
    assert bool(request.setup_hook) == bool(standing_in)
    assert args.ds.packing_samples == stack.flash_attn and args.train.dynamic_batch_enable
    assert args.ds.attn_implementation == ("flash_attention_2" if stack.flash_attn else "sdpa")
    assert args.ds.torch_adam == (not stack.nvcc)
    assert args.ds.param_dtype == "bf16" and not request.logical_gpus and "DS_ACCELERATOR" not in request.variables


def test_each_stack_says_what_it_chose():
    assert len({str(stack) for stack in (CPU, *ON_A_GPU)}) == 9


@pytest.mark.parametrize(
    ("missing", "flag"),
    [
        ("vllm", "--vllm.tensor_parallel_size 2"),
        ("vllm", "--vllm.sync_with_ray"),
        ("flash_attn", "--ds.ring_attn_size 2"),
        ("nvcc", "--ds.deepcompile"),
        ("gpu", "--ds.use_liger_kernel"),
    ],
)
def test_a_flag_that_nothing_stands_in_for_is_refused(missing, flag):
    prepare(plan_of(flag), FULL)
    with pytest.raises(ConfigError, match=f"{flag.split()[0]} needs"):
        prepare(plan_of(flag), replace(FULL, **{missing: False}))


def test_the_labs_heads_are_too_small_for_vllm(lab_model):
    assert FULL.for_policy(load_config(lab_model)) == replace(FULL, vllm=False)
    assert FULL.for_policy(LlamaConfig()) == FULL


@pytest.mark.parametrize(
    ("flags", "dtype"), [("", "fp32"), ("--ds.param_dtype bf16", "fp32"), ("--mshep.cpu_dtype bfloat16", "bf16")]
)
def test_the_adapter_trains_and_generates_in_bfloat16_only_by_our_flag(flags, dtype):
    args, request = prepare(plan_of(flags), CPU)
    assert args.ds.param_dtype == dtype
    assert bool(request.variables[modules.BFLOAT16_VARIABLE]) == (dtype == "bf16")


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
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8))
    monkeypatch.setenv("RAY_ADDRESS", "local")
    assert "OMP_NUM_THREADS" not in prepare(plan_of(flags), CPU)[1].variables
    monkeypatch.delenv("OMP_NUM_THREADS")
    assert prepare(plan_of(flags), CPU)[1].variables["OMP_NUM_THREADS"] == threads


@pytest.mark.parametrize(("stack", "attention"), [(FULL, "flash_attention_2"), (CPU, "sdpa")])
def test_dynamic_batches_are_packed_only_with_flash_attn(stack, attention):
    args, _ = prepare(plan_of("--train.dynamic_batch_enable"), stack)
    assert (args.train.dynamic_batch_enable, args.ds.packing_samples) == (True, stack.flash_attn)
    assert (args.ds.attn_implementation, args.rollout.max_tokens_per_gpu) == (attention, args.train.max_tokens_per_gpu)
