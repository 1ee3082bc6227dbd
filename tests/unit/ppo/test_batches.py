"""How prompts are cut into iterations and updates, and which sizes the launcher takes."""

import pytest

from mshep_rl.errors import ConfigError
from mshep_rl.ppo import batches
from mshep_rl.ppo.checks import launch as checks
from mshep_rl.ppo.flags import read_flags

BASE = """--actor.model_name_or_path m --data.prompt_dataset d --data.label_key a --vllm.num_engines 1 --mshep.env lab
--mshep.shaping outcome --actor.num_gpus_per_node 7 --critic.num_gpus_per_node 7 --ref.num_gpus_per_node 3
--rollout.batch_size 896 --train.batch_size 512"""


def flags_on_gpus(more=""):
    return checks.flags_here(read_flags(f"{BASE} {more}".split()), gpu=True)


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
    assert batches.updates_in_a_run(prompts, flags_on_gpus(more)) == updates


def test_a_short_last_batch_is_an_iteration():
    assert batches.describe_schedule(897, flags_on_gpus()) == "1 x 897 prompts, 896 at a time: 2 iterations."


def test_gpus_that_do_not_make_whole_ranks_are_refused():
    with pytest.raises(ConfigError, match="7 GPUs must be a multiple"):
        flags_on_gpus("--ds.ring_attn_size 2")


@pytest.mark.parametrize(("gpu", "attention"), [(True, "flash_attention_2"), (False, "sdpa")])
def test_dynamic_batches_are_packed_only_on_a_gpu(gpu, attention):
    args, _ = checks.prepare(read_flags(f"{BASE} --train.dynamic_batch_enable".split()), gpu)
    assert (args.train.dynamic_batch_enable, args.ds.packing_samples) == (True, gpu)
    assert (args.ds.attn_implementation, args.rollout.max_tokens_per_gpu) == (attention, args.train.max_tokens_per_gpu)
