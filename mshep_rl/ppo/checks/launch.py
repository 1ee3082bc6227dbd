"""All that the launcher can refuse before Ray starts, and the arguments that then go to OpenRLHF."""

import argparse
import copy
import io
import logging
import os
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import replace
from importlib import util
from typing import Any

from mshep_rl.errors import ConfigError, Refusals
from mshep_rl.models import uses_bfloat16
from mshep_rl.models.footprint import MOST_ON_A_CPU
from mshep_rl.ppo import batches, cluster, reward_models
from mshep_rl.ppo.checks import flags as refusals
from mshep_rl.ppo.checks import inputs, placement
from mshep_rl.ppo.flags import Plan, gather_flags
from mshep_rl.ppo.openrlhf import upstream
from mshep_rl.runtime import cuda_tools
from mshep_rl.runtime.cluster import users_cluster_exists

logger = logging.getLogger(__name__)


def check_install(gpu: bool) -> None:
    """Refuses a machine that lacks what PPO will import on it."""
    modules = ("ray", "deepspeed", "vllm", "flash_attn") if gpu else ("ray", "deepspeed", "torchdata", "peft")
    if missing := [name for name in modules if util.find_spec(name) is None]:
        otherwise = ", or hide the GPUs with CUDA_VISIBLE_DEVICES=" if gpu else ""
        raise ConfigError(
            f"PPO {'on a' if gpu else 'with no'} GPU needs {', '.join(missing)}. "
            f"Run `{upstream.how_to_install(gpu)}`{otherwise}"
        )


def check_machine(gpu: bool, found: Refusals) -> None:
    """Checks the packages, the driver and the compilers of this machine."""
    with found.gathering():
        check_install(gpu)
    tools, cuda = cuda_tools.installed_tools(), cuda_tools.torch_cuda()
    if cuda_tools.has_gpu():
        found.add_for_this_machine(*cuda_tools.compiler_problems(tools, cuda).values())
    elif not gpu and (problem := cuda_tools.driver_problem(tools["driver"], cuda)):
        logger.warning("The GPUs cannot be used: %s.", problem)


def flags_here(plan: Plan, gpu: bool) -> dict[str, Any]:
    """Returns the flags as they hold on this kind of machine, and refuses those that cannot run on it."""
    flags, found = plan.flags, Refusals()
    if not gpu:
        from mshep_rl.ppo.openrlhf import cpu

        bfloat16 = plan.rewards is not None and uses_bfloat16(plan.rewards.cpu_dtype)
        flags = cpu.adapt_flags(flags, plan.explicit, bfloat16)
    with found.gathering():
        placement.check_colocation(flags)
    if plan.is_checked:
        found.add(*batches.refused_sizes(flags))
    found.raise_all()
    return flags


def prepare(plan: Plan, gpu: bool) -> tuple[Any, dict[str, Any]]:
    """Refuses what cannot run here. Returns the arguments of stock `train`, and those of `cluster.connected`."""
    flags, options = flags_here(plan, gpu), dict[str, Any](variables={})
    if gpu:
        args = upstream.finish_arguments(argparse.Namespace(**flags))
    else:
        from mshep_rl.ppo.openrlhf import cpu

        variables = cpu.worker_variables(flags)
        if "OMP_NUM_THREADS" not in os.environ and not users_cluster_exists():
            variables["OMP_NUM_THREADS"] = str(cpu.threads_a_worker(flags))
        options = {"variables": variables, "setup_hook": cpu.SETUP_HOOK, "logical_gpus": True}
        args = cpu.finish_arguments(flags)
    # Stock waits for a user's cluster to grow or empty, and so does a run with none of our flags.
    waits = gpu and not plan.is_checked and users_cluster_exists()
    return args, options | {"needed": None if waits else placement.gpus_needed(flags, _reward_gpus(plan))}


def checked(argv: Sequence[str]) -> tuple[Plan, bool]:
    """Makes every check that needs no cluster, and refuses all that fails at once. Also says whether GPUs are used."""
    found = Refusals()
    plan = gather_flags(argv, found)
    gpu = cuda_tools.has_gpu() or (not plan.dry_run and users_cluster_exists() and cluster.users_cluster_has_cuda())
    check_machine(gpu, found)
    if plan.dry_run and not gpu:
        from mshep_rl.ppo.openrlhf import cpu

        if names := cpu.needing_a_gpu(plan.flags, plan.explicit):
            found.add_for_this_machine(f"there is no GPU for --{names[0]}. The flags are checked as for GPUs.")
            gpu = True
        elif _most_ranks(plan) > MOST_ON_A_CPU:
            found.add_for_this_machine("there is no GPU for so many ranks. The flags are checked as for GPUs.")
            gpu = True
    if plan.rewards:
        with found.gathering():
            plan = replace(plan, rewards=reward_models.check(plan.rewards))
    if plan.is_checked:
        inputs.check_inputs(plan, gpu, found)
    if not (plan.is_checked and refusals.bad_sizes(plan.flags)):
        check_sizes(plan, gpu, found)
        if cuda_tools.has_gpu() and not users_cluster_exists():
            _check_gpu_count(plan, found)
    found.raise_all()
    return plan, gpu


def _most_ranks(plan: Plan) -> int:
    """Returns the largest count of GPUs or engines that a flag asks for."""
    counts = (name for name in plan.explicit if name.endswith((".num_gpus_per_node", ".num_nodes", ".num_engines")))
    return max((plan.flags[name] for name in counts), default=0)


def check_sizes(plan: Plan, gpu: bool, found: Refusals) -> None:
    """Checks that the models can be placed, and that OpenRLHF's own checks pass."""
    with found.gathering():
        flags = flags_here(plan, gpu)
        with redirect_stdout(io.StringIO()):  # Its advice is printed when the run starts.
            upstream.finish_arguments(argparse.Namespace(**copy.deepcopy(flags)))


def _check_gpu_count(plan: Plan, found: Refusals) -> None:
    needed = placement.gpus_needed(plan.flags, _reward_gpus(plan))
    if sum(needed.values()) > (present := cuda_tools.gpu_count()):
        found.add_for_this_machine(
            f"{placement.describe_demand(needed)}, and this machine has {present}: ask for fewer"
        )


def _reward_gpus(plan: Plan) -> int:
    return plan.rewards.gpus if plan.rewards and reward_models.to_serve(plan.rewards) else 0
