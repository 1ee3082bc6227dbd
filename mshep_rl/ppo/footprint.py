"""Estimates the memory and the disk that a PPO run takes."""

from typing import Any

from mshep_rl.models.footprint import CUDA_CONTEXT, PROCESS, Footprint, ModelSize
from mshep_rl.ppo.batches import gpus_of, models

_PINNED_BYTES = 20
"""For each parameter that sleeps: 14 bytes of weights, moments and gradients, in buffers that torch rounds up."""
_RAY_PROCESSES = 3
"""The driver, the trainer and Ray's own."""


def estimate(flags: dict[str, Any], size: ModelSize, gpu: bool, reward_parameters: int = 0) -> Footprint:
    """`reward_parameters` are those of the reward models that share a GPU with the actor, or that run on the CPU."""
    trained, stage = [model for model in models(flags) if model != "ref"], flags["ds.zero_stage"]
    tokens = flags["train.micro_batch_size"] * min(flags["data.max_len"], size.context)
    if flags["train.dynamic_batch_enable"]:
        tokens = flags["train.max_tokens_per_gpu"]
    activations = size.activations(tokens, flags["actor.gradient_checkpointing_enable"], logits=True)
    on_a_node = {model: flags[f"{model}.num_gpus_per_node"] for model in models(flags)}
    engines = (flags["vllm.num_engines"] or 0) // flags["actor.num_nodes"]
    processes = PROCESS * (sum(on_a_node.values()) + engines + _RAY_PROCESSES)
    kept = flags["ckpt.max_num"] if flags["ckpt.save_steps"] > 0 and not flags["ckpt.disable_ds"] else 0
    weights = size.parameters * (2 if gpu else 4)
    checkpoints = kept * len(trained) * (12 * size.parameters + (0 if stage == 3 else weights))
    training = [size.training_state(stage, gpus_of(model, flags)) for model in trained]
    if not gpu:
        states = sum(state * on_a_node[model] for model, state in zip(trained, training, strict=True))
        read_only = 4 * (size.parameters * (engines + on_a_node.get("ref", 0)) + reward_parameters)
        host = processes + states + read_only + 2 * activations * len(trained)
        return Footprint(host=host, disk=weights, checkpoints=checkpoints)

    offloaded = flags["ds.enable_sleep"] or flags["ds.adam_offload"]
    pinned = _PINNED_BYTES * size.parameters * len(trained) / flags["actor.num_nodes"] if offloaded else 0
    sleeping_engines = weights * engines if flags["vllm.enable_sleep"] else 0
    loading = 0 if stage == 3 else weights * max(on_a_node.values())
    on_a_gpu = _on_the_fullest_gpu(flags, size, training) + activations + 2 * reward_parameters
    return Footprint(on_a_gpu, processes + max(pinned + sleeping_engines, loading), weights, checkpoints)


def _on_the_fullest_gpu(flags: dict[str, Any], size: ModelSize, training: list[float]) -> float:
    """vLLM's cache is left out, since vLLM fits it into the share of the GPU that it is given."""
    weights = 2 * size.parameters
    a_shard = weights / (gpus_of("actor", flags) if flags["ds.zero_stage"] == 3 else 1)
    if flags["ds.adam_offload"]:
        training = [2 * a_shard for _ in training]
    if not flags["train.colocate_all"]:
        return max(training) + a_shard * flags["train.colocate_actor_ref"] + CUDA_CONTEXT
    held = max(training) + a_shard * (len(training) - 1) if flags["ds.enable_sleep"] else sum(training)
    engine = 0 if flags["vllm.enable_sleep"] else weights / flags["vllm.tensor_parallel_size"]
    return held + a_shard * ("ref" in models(flags)) + engine + CUDA_CONTEXT * (len(models(flags)) + 1)
