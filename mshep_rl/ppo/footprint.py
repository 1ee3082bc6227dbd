"""Estimates from OpenRLHF's flags the memory and the disk that PPO takes."""

from mshep_rl.models.footprint import CUDA_CONTEXT, PROCESS, Footprint, ModelSize
from mshep_rl.ppo.openrlhf.arguments import Flags
from mshep_rl.ppo.sizes import deepspeed_models, gpus_of, has_reference

_PINNED_BYTES = 20
"""The host memory of an offloaded parameter: 14 bytes of weight, moments and gradient, which torch rounds up."""
_RAY_PROCESSES = 3
"""The processes that hold no model: the driver, the trainer and Ray's own."""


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
