"""Checks the flags, connects to Ray, installs our trainer, and calls OpenRLHF's own `train`."""

import argparse
import json
import logging
import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from importlib import util
from typing import Any

from mshep_rl.cluster import users_cluster_exists
from mshep_rl.errors import ConfigError
from mshep_rl.models import uses_bfloat16
from mshep_rl.ppo import cluster, placement, refusals, reward_models, upstream
from mshep_rl.ppo.flags import Plan, Rewards, read_flags

logger = logging.getLogger(__name__)


def has_gpu() -> bool:
    import torch

    return torch.cuda.is_available()


def gpu_count() -> int:
    import torch

    return torch.cuda.device_count() if has_gpu() else 0


def check_install(gpu: bool) -> None:
    """Refuses a machine that lacks what PPO will import on it."""
    modules = ("ray", "deepspeed", "vllm", "flash_attn") if gpu else ("ray", "deepspeed", "torchdata", "peft")
    if missing := [name for name in modules if util.find_spec(name) is None]:
        otherwise = ", or hide the GPUs with CUDA_VISIBLE_DEVICES=" if gpu else ""
        raise ConfigError(
            f"PPO {'on a' if gpu else 'with no'} GPU needs {', '.join(missing)}. "
            f"Run `{upstream.how_to_install(gpu)}`{otherwise}"
        )


def prepare(plan: Plan, gpu: bool) -> tuple[Any, dict[str, Any]]:
    """Refuses what cannot run here. Returns the arguments of stock `train`, and those of `cluster.connected`."""
    check_install(gpu)
    flags, options = plan.flags, dict[str, Any](variables={})
    if not gpu:
        from mshep_rl.ppo import cpu

        bfloat16 = plan.rewards is not None and uses_bfloat16(plan.rewards.cpu_dtype)
        flags = cpu.adapt_flags(flags, plan.explicit, bfloat16)
        variables = cpu.worker_variables(flags)
        if "OMP_NUM_THREADS" not in os.environ and not users_cluster_exists():
            variables["OMP_NUM_THREADS"] = str(cpu.threads_a_worker(flags))
        options = {"variables": variables, "setup_hook": cpu.SETUP_HOOK, "logical_gpus": True}
    placement.check_colocation(flags)
    args = upstream.finish_arguments(argparse.Namespace(**flags))
    reward_gpus = plan.rewards.gpus if plan.rewards and reward_models.to_serve(plan.rewards) else 0
    # Stock waits for a user's cluster to grow or empty, and so does a run with none of our flags.
    waits = gpu and not plan.rewards and users_cluster_exists()
    return args, options | {"needed": None if waits else placement.gpus_needed(flags, reward_gpus)}


def launch(argv: Sequence[str], before_training: Callable[[], None] | None = None) -> None:
    """`before_training` runs once OpenRLHF can be imported, to install a trainer of the caller's own."""
    plan = read_flags(argv)
    if plan.rewards:
        plan = replace(plan, rewards=reward_models.check(plan.rewards))
        refusals.check_critic(plan.flags)
    _announce(plan)
    gpu = has_gpu() or (users_cluster_exists() and cluster.users_cluster_has_cuda())
    args, options = prepare(plan, gpu)
    with cluster.connected(**options), ExitStack() as stack:
        served = stack.enter_context(reward_models.serving(plan.rewards)) if plan.rewards else None
        if not gpu:
            from mshep_rl.ppo import cpu

            cpu.turn_on(args.ds.param_dtype)
        if served:
            from mshep_rl.ppo import trainer

            trainer.install()
            args.mshep = served()  # The models have been loading during those slow imports.
            reward_models.warn_of_short_contexts(args.mshep, args.data.max_len)
        if before_training:
            before_training()
        from openrlhf.cli.train_ppo_ray import train

        train(args)


def _announce(plan: Plan) -> None:
    if plan.rewards is None:
        logger.info("No --mshep flag was given: this is stock OpenRLHF, with one reward at the end of a response.")
        return
    logger.info("%s", _summary(plan.rewards, plan.flags))
    for warning in plan.warnings:
        logger.warning("%s", warning)


def _summary(rewards: Rewards, flags: dict[str, Any]) -> str:
    lines = [f"{rewards.resolved.shaping.arm}, with these values:"]
    for key, entry in rewards.resolved.table().items():
        lines.append(f"  {key} = {json.dumps(entry['value'], ensure_ascii=False)}  ({entry['source']})")
    task = rewards.rollout.task
    lines.append(f"Steps are cut by the rule {task.step_rule}, and the form of an answer is {task.answer_form}.")
    if decider := rewards.rollout.reward_func or task.checker:
        lines.append(f"The outcome comes from {decider}.")
    lines += [f"The {kind.upper()} is {model}." for kind, model in rewards.models.items()]
    if flags["algo.advantage.estimator"] == "gae":
        lines.append(f"The critic starts from {flags['critic.model_name_or_path'] or 'the actor'}.")
    if not flags["algo.kl.init_coef"]:
        lines.append("KL is not measured: no reference model is loaded.")
    return "\n".join(lines)
