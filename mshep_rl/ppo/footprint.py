"""Estimates from OpenRLHF's flags the memory and the disk that PPO takes."""

from collections.abc import Sequence

from mshep_rl.models.footprint import CUDA_CONTEXT, PROCESS, Footprint, ModelSize, gpu_memory_here
from mshep_rl.ppo.openrlhf.arguments import Flags
from mshep_rl.ppo.sizes import deepspeed_models, gpus_of, has_reference

_PINNED_BYTES = 20
"""The host memory of an offloaded parameter: 14 bytes of weight, moments and gradient, which torch rounds up."""
_RAY_PROCESSES = 3
"""The processes that hold no model: the driver, the trainer and Ray's own."""
_FORWARD_LOGIT_BYTES = 8
"""The bytes of a logit in a pass with no gradient. OpenRLHF has it in 16 bits, and makes a copy in 32."""


def estimate_footprint(
    flags: Flags, size: ModelSize, gpu: bool, rewards: Sequence[ModelSize] = (), gpu_memory: float = 0
) -> Footprint:
    """Estimates the memory and the disk that a run takes with a policy of this `size`.

    `rewards` are the reward models that share the policy's GPUs, or that run on the CPU. `gpu_memory` is the size of
    a GPU, of which vLLM takes a share. By default it is that of this machine's.
    """
    zero_stage = flags["ds.zero_stage"]
    trained = [model for model in deepspeed_models(flags) if model != "ref"]
    training_states = [size.training_state(zero_stage, gpus_of(model, flags), gpu) for model in trained]
    reward_parameters = sum(reward.parameters for reward in rewards)
    weights = size.parameters * (2 if gpu else 4)
    checkpoints = len(trained) * _checkpoint_bytes(flags, size, weights)

    ranks_per_node = {model: flags[f"{model}.num_gpus_per_node"] for model in deepspeed_models(flags)}
    engines_per_node = (flags["vllm.num_engines"] or 0) // flags["actor.num_nodes"]
    processes = PROCESS * (sum(ranks_per_node.values()) + engines_per_node + _RAY_PROCESSES)
    if not gpu:
        states = sum(state * ranks_per_node[model] for model, state in zip(trained, training_states, strict=True))
        frozen_copies = engines_per_node + ranks_per_node.get("ref", 0)
        frozen = 4 * (size.parameters * frozen_copies + reward_parameters)
        host = processes + states + frozen + 2 * sum(_activations(flags, size))
        return Footprint(host=host, disk=weights, checkpoints=checkpoints)

    offloaded = flags["ds.enable_sleep"] or flags["ds.adam_offload"]
    pinned = _PINNED_BYTES * size.parameters * len(trained) / flags["actor.num_nodes"] if offloaded else 0
    sleeping_engines = weights * engines_per_node if flags["vllm.enable_sleep"] else 0
    sleeping_rewards = 2 * reward_parameters * engines_per_node if flags["train.colocate_all"] else 0
    loading = 0 if zero_stage == 3 else weights * max(ranks_per_node.values())
    return Footprint(
        gpu=_on_the_fullest_gpu(flags, size, training_states, rewards, gpu_memory or gpu_memory_here()),
        host=processes + max(pinned + sleeping_engines + sleeping_rewards, loading),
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


def _tokens_in_a_pass(phase: str, flags: Flags, size: ModelSize) -> int:
    """Returns the most tokens in one forward pass of the phase `train` or `rollout`."""
    if flags["train.dynamic_batch_enable"]:
        return int(flags[f"{phase}.max_tokens_per_gpu"] or flags["train.max_tokens_per_gpu"])
    return int(flags[f"{phase}.micro_batch_size"] * min(flags["data.max_len"], size.context))


def _activations(flags: Flags, size: ModelSize) -> list[float]:
    """Returns the bytes of one training pass of the actor, and then of the critic if there is one."""
    tokens, checkpointing = _tokens_in_a_pass("train", flags, size), flags["actor.gradient_checkpointing_enable"]
    trained = [model for model in deepspeed_models(flags) if model != "ref"]
    return [size.activations(tokens, checkpointing, logits=model == "actor") for model in trained]


def _on_the_fullest_gpu(
    flags: Flags, size: ModelSize, states: list[float], rewards: Sequence[ModelSize], gpu_memory: float
) -> float:
    """Returns the bytes that it holds in the fullest phase of an iteration."""
    shard = 2 * size.parameters / (gpus_of("actor", flags) if flags["ds.zero_stage"] == 3 else 1)
    if flags["ds.adam_offload"]:
        states = [2 * shard for _ in states]
    activations = _activations(flags, size)
    forward = _tokens_in_a_pass("rollout", flags, size) * (size.layer_bytes + _FORWARD_LOGIT_BYTES * size.vocabulary)
    scoring = sum(reward.scoring_bytes for reward in rewards)
    reward_contexts = CUDA_CONTEXT * len(rewards)

    # vLLM takes its whole share. It does not start unless that holds the weights and the longest sequence's cache.
    share = flags["vllm.gpu_memory_utilization"]
    least_engine = size.inference(flags["data.max_len"], 1, gpu=True).gpu / flags["vllm.tensor_parallel_size"]
    engine = max(least_engine, share * gpu_memory)
    for_the_share: float = least_engine / share

    if not flags["train.colocate_all"]:
        reference = shard + CUDA_CONTEXT if flags["train.colocate_actor_ref"] else 0
        actor = max(states) + max(*activations, forward) + CUDA_CONTEXT
        return max(actor + reference + scoring + reward_contexts, engine, for_the_share)

    always = (shard if has_reference(flags) else 0) + CUDA_CONTEXT * len(deepspeed_models(flags)) + reward_contexts
    if flags["ds.enable_sleep"]:  # One model trains while the other holds only its weights.
        waiting = shard * len(states)
        training = waiting - shard + max(states) + max(activations)
    else:
        waiting = sum(states)
        training = waiting + sum(activations)
    if flags["train.async_enable"]:  # The engines have GPUs of their own, and scores are needed all the time.
        return max(always + max(waiting + forward, training) + scoring, engine, for_the_share)
    idle_engine = CUDA_CONTEXT if flags["vllm.enable_sleep"] else engine
    while_rolling_out = waiting + engine + scoring
    while_training = max(waiting + forward, training) + idle_engine
    return max(always + max(while_rolling_out, while_training), for_the_share)
