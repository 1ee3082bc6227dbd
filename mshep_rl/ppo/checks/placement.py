"""Counts the GPUs that a run will wait for, since OpenRLHF would wait for them without end."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from mshep_rl.errors import ConfigError, refuse
from mshep_rl.ppo.batches import gpus_of

REWARD_MODELS = "--mshep.reward_gpus"


def gpus_needed(flags: dict[str, Any], reward_gpus: int = 0) -> dict[str, int]:
    """Returns the GPUs that each model holds, as OpenRLHF's `train` places them."""
    together = flags["train.colocate_all"]
    has_critic = flags["algo.advantage.estimator"] == "gae"
    has_reward = not (flags["train.agent_func_path"] or flags["reward.remote_url"])
    engines = (flags["vllm.num_engines"] or 0) * flags["vllm.tensor_parallel_size"]
    critic_with_reward = has_critic and flags["train.colocate_critic_reward"]
    needed = {"actor": gpus_of("actor", flags)}
    if flags["algo.kl.init_coef"] > 0 and not (together or flags["train.colocate_actor_ref"]):
        needed["ref"] = gpus_of("ref", flags)
    if critic_with_reward or (has_critic and not together):
        needed["critic"] = gpus_of("critic", flags)
    if has_reward and not (together or critic_with_reward):
        needed["reward"] = gpus_of("reward", flags)
    if flags["train.async_enable"] or not together:
        needed["vllm"] = engines
    needed[REWARD_MODELS] = reward_gpus
    return {holder: count for holder, count in needed.items() if count}


def check_colocation(flags: dict[str, Any]) -> None:
    """Stock `train` asserts these only once Ray is up."""
    actor, ref, critic, reward = (
        (flags[f"{model}.num_nodes"], flags[f"{model}.num_gpus_per_node"])
        for model in ("actor", "ref", "critic", "reward")
    )
    together, has_critic = flags["train.colocate_all"], flags["algo.advantage.estimator"] == "gae"
    engines, gpus = (flags["vllm.num_engines"] or 0) * flags["vllm.tensor_parallel_size"], math.prod(actor)
    reasons = []
    if (together or flags["train.colocate_actor_ref"]) and flags["algo.kl.init_coef"] > 0 and actor != ref:
        reasons.append(f"colocated, the actor and ref need equal nodes and GPUs a node, not {actor} and {ref}")
    if together and engines not in (0, gpus) and not flags["train.async_enable"]:
        reasons.append(f"--train.colocate_all needs vLLM on the actor's {gpus} GPUs, not on {engines}")
    if has_critic and flags["train.colocate_critic_reward"]:
        if critic != reward:
            reasons.append(
                f"--train.colocate_critic_reward needs equal nodes and GPUs a node, not {critic} and {reward}"
            )
    elif has_critic and together and math.prod(critic) > gpus:
        reasons.append(f"--train.colocate_all cannot put a critic of {math.prod(critic)} GPUs on the actor's {gpus}")
    refuse(reasons)


def describe_demand(needed: dict[str, int]) -> str:
    parts = " + ".join(f"{count} ({holder})" for holder, count in needed.items())
    return f"these flags need {parts} = {sum(needed.values())} GPUs"


def check_fit(needed: dict[str, int], nodes: Iterable[Mapping[str, float]], place: str) -> None:
    """`nodes` holds each one's free resources. OpenRLHF takes a CPU with each GPU, and one to start its trainer."""
    free = [(int(node.get("GPU", 0)), int(node.get("CPU", 0))) for node in nodes]
    total, gpus, cpus = sum(needed.values()), sum(gpus for gpus, _ in free), sum(cpus for _, cpus in free)
    demand = describe_demand(needed)
    if gpus < total:
        mend = ". Give the others fewer, or serve the reward model on another machine and pass its URL"
        raise ConfigError(f"{demand}, and {place} has {gpus} free{mend if REWARD_MODELS in needed else ''}")
    paired = total - needed.get(REWARD_MODELS, 0)
    if sum(map(min, free)) < paired or cpus <= paired:
        raise ConfigError(
            f"{demand}. That takes a CPU on the node of each of OpenRLHF's {paired} and one more, "
            f"but {place} has {' + '.join(str(cpus) for _, cpus in free)} CPUs free: raise Ray's --num-cpus"
        )
