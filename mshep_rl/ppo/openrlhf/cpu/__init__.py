"""The CPU adapter: runs OpenRLHF's real trainer, on real Ray and DeepSpeed, where there is no GPU.

With a GPU, nothing imports this package.
"""

import argparse
import logging
import os
from typing import Any

from mshep_rl.errors import ConfigError
from mshep_rl.ppo import batches
from mshep_rl.ppo.openrlhf import upstream
from mshep_rl.ppo.openrlhf.cpu import stand_ins

logger = logging.getLogger(__name__)

SETUP_HOOK = "mshep_rl.ppo.openrlhf.cpu.stand_ins.install"
VARIABLES = {"DS_ACCELERATOR": "cpu"}

_DEFAULTS = {
    "ds.attn_implementation": "sdpa",
    "vllm.sync_backend": "gloo",
    **{f"{model}.num_gpus_per_node": 1 for model in ("actor", "ref", "critic", "reward")},
}
_NEED_A_GPU = (
    *("ds.packing_samples", "ds.enable_sleep", "ds.adam_offload", "ds.load_in_4bit"),
    *("ds.use_liger_kernel", "vllm.enable_sleep", "vllm.sync_with_ray", "train.enable_ema", "ds.lora.rank"),
    "train.partial_rollout_enable",
)
_ONE_ON_A_CPU = ("ds.ring_attn_size", "ds.tensor_parallel_size", "vllm.tensor_parallel_size")


def needing_a_gpu(flags: dict[str, Any], explicit: frozenset[str]) -> list[str]:
    """Returns the names of the flags that the adapter cannot run."""
    names = [name for name in _NEED_A_GPU if flags[name]]
    names += [name for name in _ONE_ON_A_CPU if flags[name] > 1]
    if "ds.attn_implementation" in explicit and "flash" in flags["ds.attn_implementation"]:
        names.append("ds.attn_implementation")
    return names


def adapt_flags(flags: dict[str, Any], explicit: frozenset[str], bfloat16: bool = False) -> dict[str, Any]:
    """Replaces the defaults that assume GPUs, and refuses explicit flags that need one."""
    if refused := needing_a_gpu(flags, explicit):
        raise ConfigError(
            f"there is no GPU, and the CPU adapter cannot run this --{', --'.join(refused)}: leave that out"
        )
    flags = flags | {name: value for name, value in _DEFAULTS.items() if name not in explicit}
    # OpenRLHF's parser offers only bf16 and fp16.
    return flags | {"ds.param_dtype": "bf16" if bfloat16 else "fp32", "vllm.sync_backend": "gloo"}


def finish_arguments(flags: dict[str, Any]) -> Any:
    """Returns OpenRLHF's arguments. Its checks would turn on packing and flash-attention for dynamic batches."""
    args = upstream.finish_arguments(argparse.Namespace(**flags | {"train.dynamic_batch_enable": False}))
    if flags["train.dynamic_batch_enable"]:
        args.train.dynamic_batch_enable = True
        args.rollout.max_tokens_per_gpu = flags["rollout.max_tokens_per_gpu"] or flags["train.max_tokens_per_gpu"]
    return args


def worker_variables(flags: dict[str, Any]) -> dict[str, str]:
    """Returns the environment of Ray's workers, for flags that have been adapted."""
    return VARIABLES | {stand_ins.BFLOAT16_VARIABLE: "1" if flags["ds.param_dtype"] == "bf16" else ""}


def threads_a_worker(flags: dict[str, Any]) -> int:
    """Shares this machine's cores among the processes that compute at the same time. Ray would give each one."""
    busy = sum(batches.gpus_of(model, flags) for model in batches.models(flags))
    engines = flags["vllm.num_engines"] or 1
    busy = busy + engines if flags["train.async_enable"] else max(busy, engines)
    return max(1, len(os.sched_getaffinity(0)) // int(busy))


def turn_on(dtype: str = "fp32") -> None:
    """In the driver, before OpenRLHF's trainer is imported. Workers run `SETUP_HOOK`."""
    logger.info("No GPU: the CPU adapter is on. OpenRLHF trains in %s, and transformers stands in for vLLM.", dtype)
    os.environ.update(VARIABLES)
    stand_ins.install()
    from openrlhf.utils import deepspeed

    from mshep_rl.ppo.openrlhf.cpu.strategy import CpuStrategy

    deepspeed.DeepspeedStrategy = CpuStrategy  # `get_strategy` imports it by name when it is called.
