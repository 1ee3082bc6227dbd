"""Works out from OpenRLHF's flags how large a run is: its models, its GPUs and its updates."""

import math

from mshep_rl.ppo.openrlhf.arguments import Flags

REWARD_SERVERS = "--mshep.reward_gpus"
"""The name under which `gpus_needed` lists the GPUs of the launcher's reward servers."""


# Models and GPUs


def has_critic(flags: Flags) -> bool:
    return bool(flags["algo.advantage.estimator"] == "gae")


def has_reference(flags: Flags) -> bool:
    return bool(flags["algo.kl.init_coef"] > 0)


def deepspeed_models(flags: Flags) -> list[str]:
    """Returns the models that DeepSpeed holds, by the names that their flags start with."""
    models = ["actor"]
    if has_critic(flags):
        models.append("critic")
    if has_reference(flags):
        models.append("ref")
    return models


def gpus_of(model: str, flags: Flags) -> int:
    return int(flags[f"{model}.num_nodes"] * flags[f"{model}.num_gpus_per_node"])


def gpus_per_rank(flags: Flags) -> int:
    """Returns the number of GPUs that make one data-parallel rank."""
    return int(flags["ds.ring_attn_size"] * flags["ds.tensor_parallel_size"])


def engine_gpus(flags: Flags) -> int:
    return int((flags["vllm.num_engines"] or 0) * flags["vllm.tensor_parallel_size"])


def gpus_needed(flags: Flags, reward_gpus: int = 0) -> dict[str, int]:
    """Returns the GPUs that each model holds, as OpenRLHF's `train` places them."""
    together = flags["train.colocate_all"]
    loads_reward_model = not (flags["train.agent_func_path"] or flags["reward.remote_url"])
    critic_with_reward = has_critic(flags) and flags["train.colocate_critic_reward"]
    needed = {"actor": gpus_of("actor", flags)}
    if has_reference(flags) and not (together or flags["train.colocate_actor_ref"]):
        needed["ref"] = gpus_of("ref", flags)
    if critic_with_reward or (has_critic(flags) and not together):
        needed["critic"] = gpus_of("critic", flags)
    if loads_reward_model and not (together or critic_with_reward):
        needed["reward"] = gpus_of("reward", flags)
    if flags["train.async_enable"] or not together:
        needed["vllm"] = engine_gpus(flags)
    needed[REWARD_SERVERS] = reward_gpus
    return {holder: count for holder, count in needed.items() if count}


def busy_processes(flags: Flags) -> int:
    """Returns the most processes that compute at the same time."""
    ranks = sum(gpus_of(model, flags) for model in deepspeed_models(flags))
    engines = int(flags["vllm.num_engines"] or 1)
    return ranks + engines if flags["train.async_enable"] else max(ranks, engines)


def describe_gpus(needed: dict[str, int]) -> str:
    parts = " + ".join(f"{count} ({holder})" for holder, count in needed.items())
    return f"these flags need {parts} = {sum(needed.values())} GPUs"


# Iterations and updates


def is_valid_batch_size(prompts: int, flags: Flags) -> bool:
    """Says whether OpenRLHF takes this `--rollout.batch_size`. It demands a whole micro-batch for each actor rank."""
    micro_batches = prompts * flags["rollout.n_samples_per_prompt"] // flags["rollout.micro_batch_size"]
    return bool(micro_batches >= gpus_of("actor", flags) // gpus_per_rank(flags))


def count_updates(rollouts: int, train_batch_size: int) -> int:
    """Returns the updates in one epoch over an iteration's rollouts. No update has more than `train_batch_size`."""
    return math.ceil(rollouts / train_batch_size)


def updates_in_a_run(prompts: int, flags: Flags) -> int:
    """Returns the length of the learning rate's schedule. Dynamic filtering may end the run sooner."""

    def updates_in_a_batch(size: int) -> int:
        return count_updates(size * flags["rollout.n_samples_per_prompt"], flags["train.batch_size"])

    whole_batches, last_batch = divmod(prompts, flags["rollout.batch_size"])
    per_episode = whole_batches * updates_in_a_batch(flags["rollout.batch_size"]) + updates_in_a_batch(last_batch)
    return int(per_episode * flags["train.max_epochs"] * flags["train.num_episodes"])


def describe_schedule(prompts: int, flags: Flags) -> str:
    episodes, size = flags["train.num_episodes"], flags["rollout.batch_size"]
    at_most = "at most " if flags["algo.dynamic_filtering_enable"] else ""
    iterations = episodes * math.ceil(prompts / size)
    return f"{episodes} x {prompts} prompts, {size} at a time: {at_most}{iterations} iterations."
