"""PPO's memory on a GPU that all its models share."""

import pytest

from mshep_rl.models.footprint import CUDA_CONTEXT, GIB, ModelSize
from mshep_rl.pipeline.recipe import load_recipe
from mshep_rl.ppo.footprint import estimate_footprint
from tests.helpers import stage_of
from tests.unit.pipeline.fakes import QWEN_05B

SIZE = ModelSize.of(QWEN_05B)


@pytest.fixture(scope="module")
def memory():
    flags = stage_of(load_recipe("one-gpu-gsm8k"), "ppo").flags_here(for_gpus=True)
    return lambda changes, rewards=(): estimate_footprint(flags | changes, SIZE, True, rewards, 24 * GIB).gpu


def test_a_reward_model_leaves_only_its_context_while_the_policy_trains(memory):
    assert memory({}, [SIZE]) - memory({}) == CUDA_CONTEXT


def test_a_reward_model_stands_beside_vllms_whole_share_during_rollouts(memory):
    greedy = {"vllm.gpu_memory_utilization": 0.9}
    assert memory(greedy) > 0.9 * 24 * GIB + 3 * 2 * SIZE.parameters
    assert memory(greedy, [SIZE]) - memory(greedy) > 2 * SIZE.parameters + CUDA_CONTEXT


def test_an_engine_that_never_sleeps_keeps_its_share_during_training(memory):
    assert memory({"vllm.enable_sleep": False}) - memory({}) == pytest.approx(0.3 * 24 * GIB - CUDA_CONTEXT)


def test_a_share_that_cannot_hold_the_weights_does_not_fit(memory):
    assert memory({"vllm.gpu_memory_utilization": 0.03}) > 24 * GIB > memory({})


def test_the_logits_of_the_passes_with_no_gradient_count(memory):
    assert memory({"rollout.micro_batch_size": 64}) > 64 * 512 * 6 * SIZE.vocabulary
