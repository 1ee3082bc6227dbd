"""Checks the flags, connects to Ray, installs our trainer, and calls OpenRLHF's own `train`."""

import json
import logging
import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from mshep_rl.errors import ConfigError, Refusals
from mshep_rl.models import load_config
from mshep_rl.models.footprint import MAX_CPU_PROCESSES, Footprint, ModelSize, warn_of_shortages
from mshep_rl.ppo import cluster, servers, sizes
from mshep_rl.ppo.checks.inputs import check_inputs, check_reward_models, count_prompts
from mshep_rl.ppo.checks.machine import check_gpu_count, check_machine, check_sizes, flags_here, missing_packages
from mshep_rl.ppo.checks.values import bad_sizes
from mshep_rl.ppo.flags import LaunchPlan, RewardSettings, gather_flags
from mshep_rl.ppo.footprint import estimate_footprint
from mshep_rl.ppo.openrlhf import placement
from mshep_rl.ppo.openrlhf.arguments import Arguments, Flags, dotted_flags, hide_secrets
from mshep_rl.ppo.openrlhf.stand_ins import modules
from mshep_rl.ppo.stack import FULL, Stack, arguments_for, flags_meant_for_gpus, installed
from mshep_rl.runtime import files, machine
from mshep_rl.runtime.cluster import users_cluster_exists
from mshep_rl.runtime.files import locked, naming_a_full_disk
from mshep_rl.scoring.card import load_card

logger = logging.getLogger(__name__)


def launch(argv: Sequence[str], before_training: Callable[[], None] | None = None) -> None:
    """Runs PPO with the launcher's command-line arguments.

    `before_training` runs once OpenRLHF can be imported, to install a trainer of the caller's own.
    """
    refusals = Refusals()
    plan = gather_flags(argv, refusals)
    plan, stack = _check(plan, refusals)
    logger.info("%s", stack)
    _announce(plan)
    args, request = prepare(plan, stack)
    hide_secrets(args)
    if plan.dry_run:
        _print_dry_run(dotted_flags(args), request.gpus, stack.gpu, plan.rewards)
        return

    os.environ["PATH"] = machine.path_with_our_programs()
    output = Path(args.ckpt.output_dir)
    with ExitStack() as resources:
        resources.enter_context(locked(output / "ppo", f"another PPO run is writing in {output}"))
        for folder in (output, Path(f"{args.ckpt.output_dir}_critic"), Path(args.ckpt.path)):
            resources.callback(files.follow_umask, folder)
        resources.enter_context(cluster.connected(request))
        modules.install(stack)
        shared = placement.SharedGpus.reserve(args) if plan.rewards and plan.rewards.sharing else None
        # The reward models load during the slow imports that follow.
        wait_for_servers = resources.enter_context(servers.serving(plan.rewards, shared)) if plan.rewards else None
        _install_batching(args, stack)
        if shared:
            shared.hand_to_openrlhf()
        if wait_for_servers:
            _install_step_rewards(args, wait_for_servers, stack)
        if before_training:
            before_training()
        from openrlhf.cli.train_ppo_ray import train

        with naming_a_full_disk(output):
            train(args)


def _check(plan: LaunchPlan, refusals: Refusals) -> tuple[LaunchPlan, Stack]:
    """Makes every check that needs no cluster, and refuses all that fails at once.

    Returns the plan with its reward models located, and what the run is to use.
    """
    stack = _choose_stack(plan)
    check_machine(stack.gpu, refusals)
    refusals.add_for_this_machine(*missing_packages(plan.flags))
    if plan.rewards:
        with refusals.gathering():
            plan = replace(plan, rewards=check_reward_models(plan.rewards))
    if plan.is_checked:
        check_inputs(plan, stack, refusals)
    if not (plan.is_checked and bad_sizes(plan.flags)):  # These checks compute with the sizes.
        check_sizes(plan, stack, refusals)
        if machine.has_gpu() and not users_cluster_exists():
            check_gpu_count(plan, refusals)
    refusals.raise_all()
    return plan, stack


def _choose_stack(plan: LaunchPlan) -> Stack:
    """Returns what this machine or the user's cluster has. With no GPU, a dry run may check for a machine with some."""
    stack = installed()
    if not stack.gpu and plan.dry_run:
        demand = _demand_for_gpus(plan)
        if demand:
            logger.warning("There is no GPU for %s, so the flags are checked as for a machine with GPUs.", demand)
            stack = FULL
    elif not stack.gpu and users_cluster_exists():
        stack = cluster.users_cluster_stack()
    if stack.vllm and plan.flags["actor.model_name_or_path"] and not plan.flags["use_ms"]:
        with suppress(ConfigError):  # Another check says why a policy does not load.
            stack = stack.for_policy(load_config(plan.flags["actor.model_name_or_path"]))
    return stack


def _demand_for_gpus(plan: LaunchPlan) -> str | None:
    """Names what shows that the flags are meant for a machine with GPUs, if anything does."""
    gpu_flags = flags_meant_for_gpus(plan.flags)
    if "ds.attn_implementation" in plan.explicit and "flash" in plan.flags["ds.attn_implementation"]:
        gpu_flags.append("ds.attn_implementation")
    if gpu_flags:
        return f"--{gpu_flags[0]}"
    counts = [name for name in plan.explicit if name.endswith((".num_gpus_per_node", ".num_nodes", ".num_engines"))]
    if any(plan.flags[name] > MAX_CPU_PROCESSES for name in counts):
        return "so many ranks"
    return None


def prepare(plan: LaunchPlan, stack: Stack) -> tuple[Arguments, cluster.ClusterRequest]:
    """Returns the arguments of OpenRLHF's `train`, and what the run asks of Ray. Refuses what cannot run here."""
    flags = flags_here(plan, stack)
    variables = modules.variables(stack)
    if not stack.gpu:
        variables |= _cpu_variables(flags)
    # OpenRLHF waits for a user's cluster to grow or empty, and so does a run on GPUs with none of our flags.
    waits = stack.gpu and not plan.is_checked and users_cluster_exists()
    request = cluster.ClusterRequest(
        gpus={} if waits else sizes.gpus_needed(flags, plan.reward_gpus),
        variables=variables,
        setup_hook=modules.SETUP_HOOK if modules.MISSING_VARIABLE in variables else None,
        logical_gpus=not stack.gpu,
    )
    return arguments_for(flags, stack), request


def _cpu_variables(flags: Flags) -> dict[str, str]:
    """Returns the engine's type, and each worker's share of this machine's cores. Ray would give it one thread."""
    variables = {modules.BFLOAT16_VARIABLE: "1" if flags["ds.param_dtype"] == "bf16" else ""}
    if "OMP_NUM_THREADS" not in os.environ and not users_cluster_exists():
        variables["OMP_NUM_THREADS"] = str(max(1, len(os.sched_getaffinity(0)) // sizes.busy_processes(flags)))
    return variables


def _install_batching(args: Arguments, stack: Stack) -> None:
    """Makes OpenRLHF run on this kind of machine, and train on every rollout, whatever its rewards."""
    from mshep_rl.ppo.openrlhf import ranks, whole_batches

    if stack.gpu:
        ranks.install_strategy(ranks.Strategy)
    else:
        from mshep_rl.ppo.openrlhf.stand_ins.cpu import CpuStrategy

        ranks.install_strategy(CpuStrategy)
    if stack.vllm and args.train.colocate_all:
        placement.start_engines_first()
    ranks.install()
    whole_batches.install()
    whole_batches.make_room_in_engines(max(args.rollout.batch_size, args.rollout.vllm_generate_batch_size))


def _install_step_rewards(args: Arguments, wait_for_servers: Callable[[], RewardSettings], stack: Stack) -> None:
    """Gives OpenRLHF our trainer, and puts the settings that it reads in `args.mshep`."""
    from mshep_rl.ppo.openrlhf import checkpoints, trainer

    trainer.install()
    if args.ckpt.load_enable and not args.ds.use_universal_ckpt:
        checkpoints.select_whole_checkpoint(Path(args.ckpt.path))
    rewards = wait_for_servers()
    # vLLM, several engines, asynchronous training and filtering each take rollouts in the order in which they end.
    unordered = stack.vllm or args.vllm.num_engines > 1 or args.train.async_enable or args.algo.dynamic_filtering_enable
    # An agent's later turns reach the engine whenever its environment has answered.
    repeatable = not (unordered or rewards.rollout.task.environment)
    args.mshep = replace(rewards, rollout=replace(rewards.rollout, repeatable=repeatable))
    servers.warn_of_short_contexts(rewards, args.data.max_len)


def _announce(plan: LaunchPlan) -> None:
    if plan.rewards is None:
        logger.info("No --mshep flag was given, so OpenRLHF gives its own one reward at the end of a response.")
        return
    rewards, flags = plan.rewards, plan.flags
    lines = [f"{rewards.resolved.shaping.arm}, with these values:"]
    for key, entry in rewards.resolved.table().items():
        lines.append(f"  {key} = {json.dumps(entry['value'], ensure_ascii=False)}  ({entry['source']})")
    task = rewards.rollout.task
    if task.environment:
        lines.append(f"A step is a turn of {task.environment}.")
    else:
        lines.append(f"Steps are cut by the rule {task.step_rule}, and the form of an answer is {task.answer_form}.")
    outcome_function = rewards.rollout.reward_func or task.checker
    if outcome_function:
        lines.append(f"The outcome comes from {outcome_function}.")
    lines += [f"The {kind.upper()} is {model}." for kind, model in rewards.models.items()]
    if rewards.sharing == "in turns":
        lines.append("Each engine's GPU gets a replica of the reward models, which waits on the host during training.")
    if rewards.sharing == "always":
        lines.append("The reward models share the actor's GPUs, and stay there, since rollouts are asynchronous.")
    if sizes.has_critic(flags):
        lines.append(f"The critic starts from {flags['critic.model_name_or_path'] or 'the actor'}.")
    if not sizes.has_reference(flags):
        lines.append("KL is not measured: no reference model is loaded.")
    logger.info("%s", "\n".join(lines))
    for warning in plan.warnings:
        logger.warning("%s", warning)


def _estimate(flags: Flags, gpu: bool, rewards: RewardSettings | None) -> Footprint | None:
    """Returns the memory and the disk that the run takes, or None if the actor's config does not load here."""
    try:
        size = ModelSize.of(load_config(flags["actor.model_name_or_path"]))
    except ConfigError:
        return None
    beside_the_actor = rewards.models_to_serve.values() if rewards and (rewards.sharing or not gpu) else ()
    return estimate_footprint(flags, size, gpu, [_reward_size(name, size) for name in beside_the_actor])


def _reward_size(name: str, policy: ModelSize) -> ModelSize:
    """Returns the size of a reward model, or the policy's if its config does not load here."""
    try:
        return ModelSize.of(load_config(load_card(name).full_model()))
    except ConfigError:
        return policy


def _print_dry_run(flags: Flags, needed_gpus: dict[str, int], gpu: bool, rewards: RewardSettings | None) -> None:
    if gpu:
        print(f"GPUs: {sizes.describe_gpus(needed_gpus)}.")
    else:
        print("GPUs: none. These flags were checked for the CPU adapter, so repeat the dry run where you will train.")
    prompts = count_prompts(flags)
    if prompts:
        print(f"Size: {sizes.describe_schedule(prompts, flags)}")
    else:
        print("Size: not known, since only OpenRLHF can read these prompts. Their number and columns were not checked.")
    footprint = _estimate(flags, gpu, rewards)
    if footprint is None:
        print("Dry run: nothing was started. The actor did not load here, so it was not checked.")
        return
    print(f"Estimate: {footprint}.")
    warn_of_shortages({"PPO": footprint}, Path(flags["ckpt.output_dir"]))
    print("Dry run: nothing is refused, and nothing was started.")
