"""Checks the flags, connects to Ray, installs our trainer, and calls OpenRLHF's own `train`."""

import json
import logging
import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from mshep_rl.ppo import cluster, reward_models
from mshep_rl.ppo.checks.launch import checked, prepare
from mshep_rl.ppo.dry_run import print_dry_run
from mshep_rl.ppo.flags import Plan, Rewards
from mshep_rl.ppo.openrlhf import checkpoints, hidden_flags, upstream
from mshep_rl.runtime import cuda_tools, permissions
from mshep_rl.runtime.atomic import locked
from mshep_rl.runtime.disk import naming_a_full_disk

logger = logging.getLogger(__name__)


def launch(argv: Sequence[str], before_training: Callable[[], None] | None = None) -> None:
    """`before_training` runs once OpenRLHF can be imported, to install a trainer of the caller's own."""
    plan, gpu = checked(argv)
    _announce(plan)
    args, options = prepare(plan, gpu)
    hidden_flags.hide_secrets(args)
    if plan.dry_run:
        print_dry_run(upstream.dotted_flags(args), options["needed"], gpu)
        return
    os.environ["PATH"] = cuda_tools.path_with_our_programs()
    output = Path(args.ckpt.output_dir)
    with ExitStack() as stack:
        stack.enter_context(locked(output / "ppo", f"another PPO run is writing in {output}"))
        for folder in (output, Path(f"{args.ckpt.output_dir}_critic"), Path(args.ckpt.path)):
            stack.callback(permissions.follow_umask, folder)
        stack.enter_context(cluster.connected(**options))
        served = stack.enter_context(reward_models.serving(plan.rewards)) if plan.rewards else None
        if not gpu:
            from mshep_rl.ppo.openrlhf import cpu

            cpu.turn_on(args.ds.param_dtype)
        _install_batching(args, gpu)
        if served:
            _install_step_rewards(args)
            args.mshep = served()  # The models have been loading during those slow imports.
            args.mshep = replace(args.mshep, rollout=replace(args.mshep.rollout, repeatable=_can_repeat(args, gpu)))
            reward_models.warn_of_short_contexts(args.mshep, args.data.max_len)
        if before_training:
            before_training()
        from openrlhf.cli.train_ppo_ray import train

        with naming_a_full_disk(output):
            train(args)


def _can_repeat(args: Any, gpu: bool) -> bool:
    """vLLM, several engines, asynchronous training and filtering each take rollouts in the order in which they end."""
    return not (gpu or args.vllm.num_engines > 1 or args.train.async_enable or args.algo.dynamic_filtering_enable)


def _install_batching(args: Any, gpu: bool) -> None:
    """Makes OpenRLHF train on every rollout, whatever its rewards. The CPU adapter's strategy extends ours."""
    from mshep_rl.ppo.openrlhf import ranks, sampler, strategy, whole_batches

    if gpu:
        strategy.install()
    ranks.install()
    whole_batches.install()
    sampler.make_room_in_engines(max(args.rollout.batch_size, args.rollout.vllm_generate_batch_size))


def _install_step_rewards(args: Any) -> None:
    from mshep_rl.ppo.openrlhf import trainer

    trainer.install()
    if args.ckpt.load_enable and not args.ds.use_universal_ckpt:
        checkpoints.settle(Path(args.ckpt.path))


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
