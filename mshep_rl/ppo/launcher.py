"""Checks the flags, connects to Ray, installs our trainer, and calls OpenRLHF's own `train`."""

import json
import logging
import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from mshep_rl.errors import ConfigError, Refusals
from mshep_rl.models import load_config
from mshep_rl.models.footprint import MAX_CPU_PROCESSES, ModelSize, warn_of_shortages
from mshep_rl.ppo import cluster, sizes
from mshep_rl.ppo.checks.inputs import check_inputs, check_reward_models, count_prompts
from mshep_rl.ppo.checks.machine import check_gpu_count, check_machine, check_sizes, flags_here
from mshep_rl.ppo.checks.values import bad_sizes
from mshep_rl.ppo.flags import LaunchPlan, RewardSettings, gather_flags
from mshep_rl.ppo.footprint import estimate_footprint
from mshep_rl.ppo.openrlhf.arguments import Arguments, Flags, dotted_flags, finish_arguments, hide_secrets
from mshep_rl.runtime import files, machine
from mshep_rl.runtime.cluster import users_cluster_exists
from mshep_rl.runtime.files import locked, naming_a_full_disk

logger = logging.getLogger(__name__)


def launch(argv: Sequence[str], before_training: Callable[[], None] | None = None) -> None:
    """Runs PPO with the launcher's command-line arguments.

    `before_training` runs once OpenRLHF can be imported, to install a trainer of the caller's own.
    """
    refusals = Refusals()
    plan = gather_flags(argv, refusals)
    plan, gpu = _check(plan, refusals)
    _announce(plan)
    args, request = prepare(plan, gpu)
    hide_secrets(args)
    if plan.dry_run:
        _print_dry_run(dotted_flags(args), request.gpus, gpu)
        return

    os.environ["PATH"] = machine.path_with_our_programs()
    output = Path(args.ckpt.output_dir)
    with ExitStack() as stack:
        stack.enter_context(locked(output / "ppo", f"another PPO run is writing in {output}"))
        for folder in (output, Path(f"{args.ckpt.output_dir}_critic"), Path(args.ckpt.path)):
            stack.callback(files.follow_umask, folder)
        stack.enter_context(cluster.connected(request))
        # The reward models load during the slow imports that follow.
        wait_for_servers = stack.enter_context(cluster.serving(plan.rewards)) if plan.rewards else None
        _install_batching(args, gpu)
        if wait_for_servers:
            _install_step_rewards(args, wait_for_servers, gpu)
        if before_training:
            before_training()
        from openrlhf.cli.train_ppo_ray import train

        with naming_a_full_disk(output):
            train(args)


def _check(plan: LaunchPlan, refusals: Refusals) -> tuple[LaunchPlan, bool]:
    """Makes every check that needs no cluster, and refuses all that fails at once.

    Returns the plan with its reward models located, and whether the run is on GPUs.
    """
    gpu = machine.has_gpu()
    if not gpu and not plan.dry_run and users_cluster_exists():
        gpu = cluster.users_cluster_has_cuda()
    check_machine(gpu, refusals)
    demand = _demand_for_gpus(plan) if plan.dry_run and not gpu else None
    if demand:
        refusals.add_for_this_machine(f"there is no GPU for {demand}. The flags are checked as for GPUs.")
        gpu = True
    if plan.rewards:
        with refusals.gathering():
            plan = replace(plan, rewards=check_reward_models(plan.rewards))
    if plan.is_checked:
        check_inputs(plan, gpu, refusals)
    if not (plan.is_checked and bad_sizes(plan.flags)):  # These checks compute with the sizes.
        check_sizes(plan, gpu, refusals)
        if machine.has_gpu() and not users_cluster_exists():
            check_gpu_count(plan, refusals)
    refusals.raise_all()
    return plan, gpu


def _demand_for_gpus(plan: LaunchPlan) -> str | None:
    """Names what shows that the flags are meant for a machine with GPUs, if anything does."""
    from mshep_rl.ppo.openrlhf.cpu import adapter

    gpu_flags = adapter.flags_needing_a_gpu(plan.flags, plan.explicit)
    if gpu_flags:
        return f"--{gpu_flags[0]}"
    counts = [name for name in plan.explicit if name.endswith((".num_gpus_per_node", ".num_nodes", ".num_engines"))]
    if any(plan.flags[name] > MAX_CPU_PROCESSES for name in counts):
        return "so many ranks"
    return None


def prepare(plan: LaunchPlan, gpu: bool) -> tuple[Arguments, cluster.ClusterRequest]:
    """Returns the arguments of OpenRLHF's `train`, and what the run asks of Ray. Refuses what cannot run here."""
    flags = flags_here(plan, gpu)
    needed = sizes.gpus_needed(flags, plan.reward_gpus)
    if gpu:
        # OpenRLHF waits for a user's cluster to grow or empty, and so does a run with none of our flags.
        waits = not plan.is_checked and users_cluster_exists()
        return finish_arguments(flags), cluster.ClusterRequest(gpus={} if waits else needed)

    from mshep_rl.ppo.openrlhf.cpu import adapter

    request = cluster.ClusterRequest(
        gpus=needed, variables=adapter.worker_variables(flags), setup_hook=adapter.SETUP_HOOK, logical_gpus=True
    )
    return adapter.cpu_arguments(flags), request


def _install_batching(args: Arguments, gpu: bool) -> None:
    """Makes OpenRLHF run on this kind of machine, and train on every rollout, whatever its rewards."""
    if not gpu:
        from mshep_rl.ppo.openrlhf.cpu import adapter

        adapter.turn_on(args.ds.param_dtype)  # With no GPU, the next import needs its stand-ins.
    from mshep_rl.ppo.openrlhf import ranks, whole_batches

    if gpu:  # The CPU adapter has installed a subclass.
        ranks.install_strategy(ranks.Strategy)
    ranks.install()
    whole_batches.install()
    whole_batches.make_room_in_engines(max(args.rollout.batch_size, args.rollout.vllm_generate_batch_size))


def _install_step_rewards(args: Arguments, wait_for_servers: Callable[[], RewardSettings], gpu: bool) -> None:
    """Gives OpenRLHF our trainer, and puts the settings that it reads in `args.mshep`."""
    from mshep_rl.ppo.openrlhf import checkpoints, trainer

    trainer.install()
    if args.ckpt.load_enable and not args.ds.use_universal_ckpt:
        checkpoints.select_whole_checkpoint(Path(args.ckpt.path))
    rewards = wait_for_servers()
    # vLLM, several engines, asynchronous training and filtering each take rollouts in the order in which they end.
    repeatable = not (gpu or args.vllm.num_engines > 1 or args.train.async_enable or args.algo.dynamic_filtering_enable)
    args.mshep = replace(rewards, rollout=replace(rewards.rollout, repeatable=repeatable))
    cluster.warn_of_short_contexts(rewards, args.data.max_len)


def _announce(plan: LaunchPlan) -> None:
    if plan.rewards is None:
        logger.info("No --mshep flag was given, so OpenRLHF gives its own one reward at the end of a response.")
        return
    rewards, flags = plan.rewards, plan.flags
    lines = [f"{rewards.resolved.shaping.arm}, with these values:"]
    for key, entry in rewards.resolved.table().items():
        lines.append(f"  {key} = {json.dumps(entry['value'], ensure_ascii=False)}  ({entry['source']})")
    task = rewards.rollout.task
    lines.append(f"Steps are cut by the rule {task.step_rule}, and the form of an answer is {task.answer_form}.")
    outcome_function = rewards.rollout.reward_func or task.checker
    if outcome_function:
        lines.append(f"The outcome comes from {outcome_function}.")
    lines += [f"The {kind.upper()} is {model}." for kind, model in rewards.models.items()]
    if sizes.has_critic(flags):
        lines.append(f"The critic starts from {flags['critic.model_name_or_path'] or 'the actor'}.")
    if not sizes.has_reference(flags):
        lines.append("KL is not measured: no reference model is loaded.")
    logger.info("%s", "\n".join(lines))
    for warning in plan.warnings:
        logger.warning("%s", warning)


def _print_dry_run(flags: Flags, needed_gpus: dict[str, int], gpu: bool) -> None:
    if gpu:
        print(f"GPUs: {sizes.describe_gpus(needed_gpus)}.")
    else:
        print("GPUs: none. These flags were checked for the CPU adapter, so repeat the dry run where you will train.")
    prompts = count_prompts(flags)
    if prompts:
        print(f"Size: {sizes.describe_schedule(prompts, flags)}")
    else:
        print("Size: not known, since only OpenRLHF can read these prompts. Their number and columns were not checked.")
    try:
        size = ModelSize.of(load_config(flags["actor.model_name_or_path"]))
    except ConfigError:
        print("Dry run: nothing was started. The actor did not load here, so it was not checked.")
        return
    footprint = estimate_footprint(flags, size, gpu)
    print(f"Estimate: {footprint}.")
    warn_of_shortages({"PPO": footprint}, Path(flags["ckpt.output_dir"]))
    print("Dry run: nothing is refused, and nothing was started.")
