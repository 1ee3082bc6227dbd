"""How prompts are cut into iterations, and an iteration's rollouts into updates. Every size can be trained on."""

import math
from typing import Any

Flags = dict[str, Any]


def models(flags: Flags) -> list[str]:
    """Returns the models that DeepSpeed holds."""
    held = {"actor": True, "critic": flags["algo.advantage.estimator"] == "gae", "ref": flags["algo.kl.init_coef"] > 0}
    return [model for model, present in held.items() if present]


def gpus_of(model: str, flags: Flags) -> int:
    return int(flags[f"{model}.num_nodes"] * flags[f"{model}.num_gpus_per_node"])


def is_good_size(prompts: int, flags: Flags) -> bool:
    """Says whether OpenRLHF takes this `--rollout.batch_size`. It demands a whole micro-batch for each actor rank."""
    micro_batches = prompts * flags["rollout.n_samples_per_prompt"] // flags["rollout.micro_batch_size"]
    return bool(micro_batches >= gpus_of("actor", flags) // _gpus_a_rank(flags))


def count_updates(rollouts: int, train_batch_size: int) -> int:
    """Returns the updates in one epoch over an iteration's rollouts. None has more than `train_batch_size`."""
    return math.ceil(rollouts / train_batch_size)


def updates_in_a_run(prompts: int, flags: Flags) -> int:
    """Returns the length of the learning rate's schedule. Dynamic filtering may end the run sooner."""
    group, size = flags["rollout.n_samples_per_prompt"], flags["train.batch_size"]
    whole_batches, last_batch = divmod(prompts, flags["rollout.batch_size"])
    an_iteration = count_updates(flags["rollout.batch_size"] * group, size)
    an_episode = whole_batches * an_iteration + count_updates(last_batch * group, size)
    return int(an_episode * flags["train.max_epochs"] * flags["train.num_episodes"])


def describe_schedule(prompts: int, flags: Flags) -> str:
    episodes, size = flags["train.num_episodes"], flags["rollout.batch_size"]
    at_most = "at most " if flags["algo.dynamic_filtering_enable"] else ""
    iterations = episodes * math.ceil(prompts / size)
    return f"{episodes} x {prompts} prompts, {size} at a time: {at_most}{iterations} iterations."


def refused_sizes(flags: Flags) -> list[str]:
    """Names each model whose GPUs do not make whole data-parallel ranks."""
    return [
        f"the {model}'s {gpus_of(model, flags)} GPUs must be a multiple of --ds.ring_attn_size × "
        f"--ds.tensor_parallel_size, which is {_gpus_a_rank(flags)}"
        for model in models(flags)
        if gpus_of(model, flags) % _gpus_a_rank(flags)
    ]


def _gpus_a_rank(flags: Flags) -> int:
    return int(flags["ds.ring_attn_size"] * flags["ds.tensor_parallel_size"])
