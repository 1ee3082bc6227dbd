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
from mshep_rl.runtime import machine

logger = logging.getLogger(__name__)


def check_machine(gpu: bool, refusals: Refusals) -> None:
    """Checks the packages, the driver and the compilers of this machine."""
    with refusals.gathering():
        check_install(gpu)
    tools, cuda = machine.installed_tools(), machine.torch_cuda()
    if machine.has_gpu():
        refusals.add_for_this_machine(*machine.compiler_problems(tools, cuda).values())
    elif not gpu:
        problem = machine.driver_problem(tools["driver"], cuda)
        if problem:
            logger.warning("The GPUs cannot be used: %s.", problem)


def check_install(gpu: bool) -> None:
    """Refuses a machine that lacks what PPO will import on it."""
    modules = ("ray", "deepspeed", "vllm", "flash_attn") if gpu else ("ray", "deepspeed", "torchdata", "peft")
    missing = ", ".join(name for name in modules if util.find_spec(name) is None)
    if not missing:
        return
    install = how_to_install(gpu)
    if gpu:
        raise ConfigError(f"PPO on a GPU needs {missing}. Run `{install}`, or hide the GPUs with CUDA_VISIBLE_DEVICES=")
    raise ConfigError(f"PPO with no GPU needs {missing}. Run `{install}`")


def check_sizes(plan: LaunchPlan, gpu: bool, refusals: Refusals) -> None:
    """Checks that the models can be placed, and that OpenRLHF's own checks pass."""
    with refusals.gathering():
        flags = flags_here(plan, gpu)
        with redirect_stdout(io.StringIO()):  # OpenRLHF's advice is printed when the run starts.
            finish_arguments(copy.deepcopy(flags))


def flags_here(plan: LaunchPlan, gpu: bool) -> Flags:
    """Returns the flags as they hold on this kind of machine, and refuses those that cannot run on it."""
    flags = plan.flags
    if not gpu:
        from mshep_rl.ppo.openrlhf.cpu import adapter

        bfloat16 = plan.rewards is not None and uses_bfloat16(plan.rewards.cpu_dtype)
        flags = adapter.adapt_flags(flags, plan.explicit, bfloat16=bfloat16)
    refusals = Refusals()
    refusals.add(*_bad_colocation(flags))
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
        refusals.add_for_this_machine(f"{sizes.describe_gpus(needed)}, and this machine has {present}: ask for fewer")


def check_fit(needed: dict[str, int], nodes: Iterable[Mapping[str, float]], place: str) -> None:
    """Refuses a run for which Ray's `nodes`, given by their free resources, have too few GPUs or CPUs."""
    nodes = list(nodes)
    free_gpus = [int(node.get("GPU", 0)) for node in nodes]
    free_cpus = [int(node.get("CPU", 0)) for node in nodes]
    demand = sizes.describe_gpus(needed)
    if sum(free_gpus) < sum(needed.values()):
        message = f"{demand}, and {place} has {sum(free_gpus)} free"
        if sizes.REWARD_SERVERS in needed:
            message += ". Give the others fewer, or serve the reward model on another machine and pass its URL"
        raise ConfigError(message)

    # OpenRLHF takes a CPU on the node of each GPU, and one more to start its trainer.
    openrlhf_gpus = sum(needed.values()) - needed.get(sizes.REWARD_SERVERS, 0)
    gpus_with_a_cpu = sum(map(min, free_gpus, free_cpus))
    if gpus_with_a_cpu < openrlhf_gpus or sum(free_cpus) <= openrlhf_gpus:
        raise ConfigError(
            f"{demand}. That takes a CPU on the node of each of OpenRLHF's {openrlhf_gpus} and one more, "
            f"but {place} has {' + '.join(map(str, free_cpus))} CPUs free: raise Ray's --num-cpus"
        )
