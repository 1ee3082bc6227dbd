"""Works out from OpenRLHF's flags how large a run is: its models and GPUs, its updates, and its memory and disk."""

import math

from mshep_rl.models.footprint import CUDA_CONTEXT, PROCESS, Footprint, ModelSize
from mshep_rl.ppo.openrlhf.arguments import Flags

REWARD_SERVERS = "--mshep.reward_gpus"
"""The name under which `gpus_needed` lists the GPUs of the launcher's reward servers."""
_PINNED_BYTES = 20
"""The host memory of an offloaded parameter: 14 bytes of weight, moments and gradient, which torch rounds up."""
_RAY_PROCESSES = 3
"""The processes that hold no model: the driver, the trainer and Ray's own."""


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


# Memory and disk


def estimate_footprint(flags: Flags, size: ModelSize, gpu: bool, reward_parameters: int = 0) -> Footprint:
    """Estimates the memory and the disk that a run takes with a policy of this `size`.

    `reward_parameters` are those of the reward models that share a GPU with the actor, or that run on the CPU.
    """
    zero_stage = flags["ds.zero_stage"]
    trained = [model for model in deepspeed_models(flags) if model != "ref"]
    training_states = [size.training_state(zero_stage, gpus_of(model, flags)) for model in trained]
    tokens_per_pass = flags["train.micro_batch_size"] * min(flags["data.max_len"], size.context)
    if flags["train.dynamic_batch_enable"]:
        tokens_per_pass = flags["train.max_tokens_per_gpu"]
    activations = size.activations(tokens_per_pass, flags["actor.gradient_checkpointing_enable"], logits=True)
    weights = size.parameters * (2 if gpu else 4)
    checkpoints = len(trained) * _checkpoint_bytes(flags, size, weights)

    ranks_per_node = {model: flags[f"{model}.num_gpus_per_node"] for model in deepspeed_models(flags)}
    engines_per_node = (flags["vllm.num_engines"] or 0) // flags["actor.num_nodes"]
    processes = PROCESS * (sum(ranks_per_node.values()) + engines_per_node + _RAY_PROCESSES)
    if not gpu:
        states = sum(state * ranks_per_node[model] for model, state in zip(trained, training_states, strict=True))
        frozen_copies = engines_per_node + ranks_per_node.get("ref", 0)
        frozen = 4 * (size.parameters * frozen_copies + reward_parameters)
        host = processes + states + frozen + 2 * activations * len(trained)
        return Footprint(host=host, disk=weights, checkpoints=checkpoints)

    offloaded = flags["ds.enable_sleep"] or flags["ds.adam_offload"]
    pinned = _PINNED_BYTES * size.parameters * len(trained) / flags["actor.num_nodes"] if offloaded else 0
    sleeping_engines = weights * engines_per_node if flags["vllm.enable_sleep"] else 0
    loading = 0 if zero_stage == 3 else weights * max(ranks_per_node.values())
    return Footprint(
        gpu=_on_the_fullest_gpu(flags, size, training_states) + activations + 2 * reward_parameters,
        host=processes + max(pinned + sleeping_engines, loading),
        disk=weights,
        checkpoints=checkpoints,
    )


def _checkpoint_bytes(flags: Flags, size: ModelSize, weights: int) -> int:
    """Returns the size of all the checkpoints that are kept of one trained model."""
    if flags["ckpt.save_steps"] <= 0 or flags["ckpt.disable_ds"]:
        return 0
    optimizer = 12 * size.parameters
    one = optimizer if flags["ds.zero_stage"] == 3 else optimizer + weights
    return int(flags["ckpt.max_num"] * one)


def _on_the_fullest_gpu(flags: Flags, size: ModelSize, training_states: list[float]) -> float:
    """Returns the bytes that the models hold on it. vLLM's cache is left out, since vLLM fits it into its share."""
    weights = 2 * size.parameters
    shard = weights / (gpus_of("actor", flags) if flags["ds.zero_stage"] == 3 else 1)
    if flags["ds.adam_offload"]:
        training_states = [2 * shard for _ in training_states]
    if not flags["train.colocate_all"]:
        reference = shard if flags["train.colocate_actor_ref"] else 0
        return max(training_states) + reference + CUDA_CONTEXT

    if flags["ds.enable_sleep"]:  # One model trains while the other holds only its weights.
        trained = max(training_states) + shard * (len(training_states) - 1)
    else:
        trained = sum(training_states)
    reference = shard if has_reference(flags) else 0
    engine = 0 if flags["vllm.enable_sleep"] else weights / flags["vllm.tensor_parallel_size"]
    return trained + reference + engine + CUDA_CONTEXT * (len(deepspeed_models(flags)) + 1)
