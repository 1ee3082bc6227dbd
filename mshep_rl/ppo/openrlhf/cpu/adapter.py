"""Fits OpenRLHF's flags to a machine with no GPU, and turns the CPU adapter on."""

import logging
import os

from mshep_rl.errors import ConfigError
from mshep_rl.ppo import sizes
from mshep_rl.ppo.openrlhf.arguments import Arguments, Flags, finish_arguments
from mshep_rl.ppo.openrlhf.cpu import stand_ins
from mshep_rl.runtime.cluster import users_cluster_exists

logger = logging.getLogger(__name__)

SETUP_HOOK = f"{stand_ins.__name__}.install"
"""The function that each of Ray's workers runs first."""

_DEEPSPEED_VARIABLES = {"DS_ACCELERATOR": "cpu"}
_DEFAULTS = {
    "ds.attn_implementation": "sdpa",
    **{f"{model}.num_gpus_per_node": 1 for model in ("actor", "ref", "critic", "reward")},
}
_NEED_A_GPU = (
    "ds.packing_samples",
    "ds.enable_sleep",
    "ds.adam_offload",
    "ds.load_in_4bit",
    "ds.use_liger_kernel",
    "vllm.enable_sleep",
    "vllm.sync_with_ray",
    "train.enable_ema",
    "ds.lora.rank",
    "train.partial_rollout_enable",
)
_ONE_ON_A_CPU = ("ds.ring_attn_size", "ds.tensor_parallel_size", "vllm.tensor_parallel_size")


def turn_on(dtype: str = "fp32") -> None:
    """Turns the adapter on in the driver, which must not have imported OpenRLHF's trainer yet."""
    logger.info("No GPU: the CPU adapter is on. OpenRLHF trains in %s, and transformers stands in for vLLM.", dtype)
    allow_imports()
    from mshep_rl.ppo.openrlhf.cpu.strategy import CpuStrategy
    from mshep_rl.ppo.openrlhf.ranks import install_strategy

    install_strategy(CpuStrategy)


def allow_imports() -> None:
    """Lets this process import OpenRLHF's modules with no GPU."""
    os.environ.update(_DEEPSPEED_VARIABLES)
    stand_ins.install()


def flags_needing_a_gpu(flags: Flags, explicit: frozenset[str]) -> list[str]:
    """Returns the names of the flags that the adapter cannot run."""
    names = [name for name in _NEED_A_GPU if flags[name]]
    names += [name for name in _ONE_ON_A_CPU if flags[name] > 1]
    if "ds.attn_implementation" in explicit and "flash" in flags["ds.attn_implementation"]:
        names.append("ds.attn_implementation")
    return names


def adapt_flags(flags: Flags, explicit: frozenset[str], *, bfloat16: bool = False) -> Flags:
    """Returns the flags without the defaults that assume GPUs, and refuses explicit flags that need one."""
    refused = flags_needing_a_gpu(flags, explicit)
    if refused:
        raise ConfigError(
            f"there is no GPU, and the CPU adapter cannot run this --{', --'.join(refused)}: leave that out"
        )
    adapted = flags | {name: value for name, value in _DEFAULTS.items() if name not in explicit}
    adapted["ds.param_dtype"] = "bf16" if bfloat16 else "fp32"  # OpenRLHF's parser offers only bf16 and fp16.
    adapted["vllm.sync_backend"] = "gloo"
    return adapted


def cpu_arguments(flags: Flags) -> Arguments:
    """Returns the arguments of OpenRLHF's `train`, for flags that have been adapted."""
    # For dynamic batches, OpenRLHF's checks would turn on packing and flash-attention.
    args = finish_arguments(flags | {"train.dynamic_batch_enable": False})
    if flags["train.dynamic_batch_enable"]:
        args.train.dynamic_batch_enable = True
        args.rollout.max_tokens_per_gpu = flags["rollout.max_tokens_per_gpu"] or flags["train.max_tokens_per_gpu"]
    return args


def worker_variables(flags: Flags) -> dict[str, str]:
    """Returns the environment of Ray's workers, for flags that have been adapted."""
    variables = _DEEPSPEED_VARIABLES | {stand_ins.BFLOAT16_VARIABLE: "1" if flags["ds.param_dtype"] == "bf16" else ""}
    if "OMP_NUM_THREADS" not in os.environ and not users_cluster_exists():  # Ray would give each worker one thread.
        variables["OMP_NUM_THREADS"] = str(_threads_per_worker(flags))
    return variables


def _threads_per_worker(flags: Flags) -> int:
    """Shares this machine's cores among the processes that compute at the same time."""
    ranks = sum(sizes.gpus_of(model, flags) for model in sizes.deepspeed_models(flags))
    engines = int(flags["vllm.num_engines"] or 1)
    busy = ranks + engines if flags["train.async_enable"] else max(ranks, engines)
    return max(1, len(os.sched_getaffinity(0)) // busy)
