"""How many GPUs, iterations and updates a run has."""

import pytest

from mshep_rl.ppo import sizes
from tests.unit.ppo.fakes import plan_of

BATCHES = "--rollout.batch_size 896 --train.batch_size 512"


@pytest.mark.parametrize(
    ("extra", "needed"),
    [
        ("", {"actor": 8, "ref": 8, "critic": 8, "vllm": 1}),
        ("--train.colocate_actor_ref --algo.advantage.estimator reinforce", {"actor": 8, "vllm": 1}),
        ("--algo.kl.init_coef 0 --vllm.tensor_parallel_size 2", {"actor": 8, "critic": 8, "vllm": 2}),
        ("--train.colocate_all", {"actor": 8}),
        ("--train.colocate_all --train.async_enable", {"actor": 8, "vllm": 1}),
    ],
)
def test_colocated_and_unused_models_need_no_gpus_of_their_own(extra, needed):
    assert sizes.gpus_needed(plan_of(extra).flags) == needed


@pytest.mark.parametrize(
    ("prompts", "more", "updates"),
    [
        (896, "", 2),
        (896, "--train.dynamic_batch_enable", 2),
        (897, "", 3),
        (5, "", 1),
        (1792, "--train.batch_size 224", 8),
        (1000, "--rollout.n_samples_per_prompt 8 --train.max_epochs 2 --train.num_episodes 3", (14 + 2) * 2 * 3),
    ],
)
def test_the_learning_rates_schedule_counts_the_updates_that_are_not_full(prompts, more, updates):
    assert sizes.updates_in_a_run(prompts, plan_of(f"{BATCHES} {more}").flags) == updates


def test_a_short_last_batch_is_an_iteration():
    assert sizes.describe_schedule(897, plan_of(BATCHES).flags) == "1 x 897 prompts, 896 at a time: 2 iterations."
