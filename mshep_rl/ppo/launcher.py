"""Checks the flags, connects to Ray, installs our trainer, and calls OpenRLHF's own `train`."""

import argparse
import logging
from collections.abc import Callable, Sequence
from importlib import util
from typing import Any

from mshep_rl.errors import ConfigError
from mshep_rl.ppo import cluster, upstream
from mshep_rl.ppo.flags import Plan, read_flags
from mshep_rl.scoring.client import check_server

logger = logging.getLogger(__name__)


def has_gpu() -> bool:
    import torch

    return torch.cuda.is_available()


def check_install() -> None:
    """Refuses a machine that lacks what PPO will import on it."""
    gpu = has_gpu()
    modules = ("ray", "deepspeed", "vllm", "flash_attn") if gpu else ("ray", "deepspeed", "torchdata", "peft")
    if missing := [name for name in modules if util.find_spec(name) is None]:
        mend = f"`{upstream.INSTALL_FOR_CUDA}`, or hide the GPUs with CUDA_VISIBLE_DEVICES=" if gpu else ""
        raise ConfigError(
            f"PPO {'on a' if gpu else 'with no'} GPU needs {', '.join(missing)}. "
            f"In mshep-rl's folder, run {mend or f'`{upstream.INSTALL_FOR_CPU}`'}"
        )


def prepare(plan: Plan) -> tuple[Any, dict[str, Any]]:
    """Refuses what cannot run here. Returns the arguments of stock `train`, and those of `cluster.connected`."""
    check_install()
    flags, options = plan.flags, dict[str, Any](variables=plan.rollout.to_environment() if plan.rollout else {})
    if not has_gpu():
        from mshep_rl.ppo import cpu

        flags = cpu.adapt_flags(flags, plan.explicit)
        options |= {"setup_hook": cpu.SETUP_HOOK, "logical_gpus": True}
        options["variables"] |= cpu.VARIABLES
    args = upstream.finish_arguments(argparse.Namespace(**flags))
    args.mshep_shaping = plan.shaping
    return args, options | {"needed": cluster.gpus_needed(flags)}


def launch(argv: Sequence[str], before_training: Callable[[], None] | None = None) -> None:
    """`before_training` runs once OpenRLHF can be imported, to install a trainer of the caller's own."""
    plan = read_flags(argv)
    if plan.rollout and plan.rollout.prm:
        check_server(plan.rollout.prm, "prm", plan.rollout.task.step_rule)
    if plan.rollout and plan.rollout.orm:
        check_server(plan.rollout.orm, "orm", plan.rollout.task.step_rule)
    args, options = prepare(plan)
    with cluster.connected(**options):
        if not has_gpu():
            from mshep_rl.ppo import cpu

            cpu.turn_on()
        if plan.shaping:
            from mshep_rl.ppo import trainer

            trainer.install()
            logger.info("Rewards: %s", plan.shaping.model_dump_json(include={"step", "terminal"}))
        else:
            logger.info("No --mshep flag was given: this is stock OpenRLHF, with one reward at the end of a response.")
        if before_training:
            before_training()
        from openrlhf.cli.train_ppo_ray import train

        train(args)
