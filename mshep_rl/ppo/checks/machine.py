"""Checks what is installed, and that the models fit the GPUs. OpenRLHF would wait for missing GPUs without end."""

import copy
import io
import logging
import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import redirect_stdout
from importlib import util

from mshep_rl.errors import ConfigError, Refusals
from mshep_rl.models import uses_bfloat16
from mshep_rl.ppo import sizes
from mshep_rl.ppo.flags import LaunchPlan
from mshep_rl.ppo.openrlhf.arguments import Flags, finish_arguments, how_to_install
from mshep_rl.ppo.stack import Stack, adapt_flags, unusable_flags
from mshep_rl.runtime import machine

logger = logging.getLogger(__name__)

_PACKAGES_OF_FLAGS = {"logger.wandb.key": "wandb", "ds.use_liger_kernel": "liger-kernel", "use_ms": "modelscope"}


def check_machine(gpu: bool, refusals: Refusals) -> None:
    """Checks the packages of this machine, and warns if a run goes to the CPU for want of a driver."""
    with refusals.gathering():
        check_install()
    problem = None if gpu else machine.driver_problem(machine.installed_tools()["driver"], machine.torch_cuda())
    if problem:
        logger.warning("The GPUs cannot be used: %s.", problem)


def check_install() -> None:
    """Refuses a machine that lacks what PPO always imports."""
    missing = ", ".join(name for name in ("ray", "deepspeed", "torchdata", "peft") if util.find_spec(name) is None)
    if missing:
        raise ConfigError(f"PPO needs {missing}. Run `{how_to_install()}`")


def missing_packages(flags: Flags) -> Iterator[str]:
    """Yields a reason for each flag whose package is missing. OpenRLHF would import it only once Ray is up."""
    for flag, package in _PACKAGES_OF_FLAGS.items():
        if flags[flag] and util.find_spec(package.replace("-", "_")) is None:
            yield f"--{flag} needs a package: pip install {package}"


def check_sizes(plan: LaunchPlan, stack: Stack, refusals: Refusals) -> None:
    """Checks that the models can be placed, and that OpenRLHF's own checks pass."""
    with refusals.gathering():
        flags = flags_here(plan, stack)
        with redirect_stdout(io.StringIO()):  # OpenRLHF's advice is printed when the run starts.
            finish_arguments(copy.deepcopy(flags))


def flags_here(plan: LaunchPlan, stack: Stack) -> Flags:
    """Returns the flags as they hold on this stack, and refuses those that cannot run on it."""
    bfloat16 = plan.rewards is not None and uses_bfloat16(plan.rewards.cpu_dtype)
    flags = adapt_flags(plan.flags, plan.explicit, stack, bfloat16=bfloat16)
    refusals = Refusals()
    refusals.add(*unusable_flags(flags, stack), *_bad_colocation(flags))
    if plan.is_checked:
        refusals.add(*_partial_ranks(flags))
    refusals.raise_all()
    return flags


def _bad_colocation(flags: Flags) -> Iterator[str]:
    """Yields the reasons why models cannot share GPUs. OpenRLHF's `train` asserts these only once Ray is up."""
    actor, ref, critic, reward = (
        (flags[f"{model}.num_nodes"], flags[f"{model}.num_gpus_per_node"])
        for model in ("actor", "ref", "critic", "reward")
    )
    together = flags["train.colocate_all"]
    actor_gpus, engine_gpus = math.prod(actor), sizes.engine_gpus(flags)
    if (together or flags["train.colocate_actor_ref"]) and sizes.has_reference(flags) and actor != ref:
        yield f"colocated, the actor and ref need equal nodes and GPUs a node, not {actor} and {ref}"
    if together and engine_gpus not in (0, actor_gpus) and not flags["train.async_enable"]:
        yield f"--train.colocate_all needs vLLM on the actor's {actor_gpus} GPUs, not on {engine_gpus}"
    if not sizes.has_critic(flags):
        return
    if flags["train.colocate_critic_reward"]:
        if critic != reward:
            yield f"--train.colocate_critic_reward needs equal nodes and GPUs a node, not {critic} and {reward}"
    elif together and math.prod(critic) > actor_gpus:
        yield f"--train.colocate_all cannot put a critic of {math.prod(critic)} GPUs on the actor's {actor_gpus}"


def _partial_ranks(flags: Flags) -> Iterator[str]:
    """Yields a reason for each model whose GPUs do not make whole data-parallel ranks."""
    per_rank = sizes.gpus_per_rank(flags)
    for model in sizes.deepspeed_models(flags):
        gpus = sizes.gpus_of(model, flags)
        if gpus % per_rank:
            yield (
                f"the {model}'s {gpus} GPUs must be a multiple of --ds.ring_attn_size × --ds.tensor_parallel_size, "
                f"which is {per_rank}"
            )


def check_gpu_count(plan: LaunchPlan, refusals: Refusals) -> None:
    """Refuses a run that needs more GPUs than this machine has."""
    needed = sizes.gpus_needed(plan.flags, plan.reward_gpus)
    present = machine.gpu_count()
    if sum(needed.values()) > present:
        refusals.add_for_this_machine(
            f"{sizes.describe_gpus(needed)}, and this machine has {present}: {_how_to_share(plan, present)}"
        )


def _how_to_share(plan: LaunchPlan, gpus: int) -> str:
    """Returns all the changes after which the models fit on so many GPUs, by sharing them."""
    colocated = plan.flags | {"train.colocate_all": True}
    is_enough = sum(sizes.gpus_needed(colocated).values()) <= gpus and not any(_bad_colocation(colocated))
    if is_enough and plan.flags["train.async_enable"] and "mshep.reward_gpus" not in plan.explicit:
        return "add --train.colocate_all, which puts all models but the engines on the actor's GPUs"
    wanted = {f"{model}.num_gpus_per_node": gpus for model in sizes.deepspeed_models(plan.flags)}
    wanted |= {f"{model}.num_nodes": 1 for model in sizes.deepspeed_models(plan.flags)}
    if gpus % plan.flags["vllm.tensor_parallel_size"]:
        wanted |= {"vllm.tensor_parallel_size": 1, "vllm.num_engines": gpus}
    else:
        wanted["vllm.num_engines"] = gpus // plan.flags["vllm.tensor_parallel_size"]
    add = [f"--{name} {count}" for name, count in wanted.items() if plan.flags[name] != count]
    if not plan.flags["train.colocate_all"]:
        add += ["--train.colocate_all", "--vllm.enable_sleep", "--vllm.gpu_memory_utilization 0.5"]
    apart = ("mshep.reward_gpus", "train.colocate_critic_reward", "train.async_enable", "train.partial_rollout_enable")
    leave_out = [f"--{name}" for name in apart if name in plan.explicit]
    changes = [f"{verb} {' '.join(flags)}" for verb, flags in (("add", add), ("leave out", leave_out)) if flags]
    return f"ask for fewer. For all models to share them, {', and '.join(changes)}"


def check_fit(needed: dict[str, int], nodes: Iterable[Mapping[str, float]], place: str) -> None:
    """Refuses a run for which Ray's `nodes`, given by their free resources, have too few GPUs or CPUs."""
    nodes = list(nodes)
    free_gpus = [int(node.get("GPU", 0)) for node in nodes]
    free_cpus = [int(node.get("CPU", 0)) for node in nodes]
    demand = sizes.describe_gpus(needed)
    if sum(free_gpus) < sum(needed.values()):
        message = f"{demand}, and {place} has {sum(free_gpus)} free"
        if sizes.REWARD_SERVERS in needed:
            message += ". Give the others fewer, or use --train.colocate_all without --mshep.reward_gpus"
        raise ConfigError(message)

    # OpenRLHF takes a CPU on the node of each GPU, and one more to start its trainer.
    openrlhf_gpus = sum(needed.values()) - needed.get(sizes.REWARD_SERVERS, 0)
    gpus_with_a_cpu = sum(map(min, free_gpus, free_cpus))
    if gpus_with_a_cpu < openrlhf_gpus or sum(free_cpus) <= openrlhf_gpus:
        raise ConfigError(
            f"{demand}. That takes a CPU on the node of each of OpenRLHF's {openrlhf_gpus} and one more, "
            f"but {place} has {' + '.join(map(str, free_cpus))} CPUs free: raise Ray's --num-cpus"
        )
