"""Fits OpenRLHF's flags to a CPU, and stands in for what it imports that needs CUDA: vLLM, flash-attn and NCCL.

Every Ray worker imports this module, so it loads torch only inside its functions.
"""

import gc
import logging
import os
import sys
import uuid
from dataclasses import dataclass
from datetime import timedelta
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NoReturn

from mshep_rl.errors import ConfigError
from mshep_rl.ppo import sizes
from mshep_rl.ppo.openrlhf.arguments import Arguments, Flags, finish_arguments
from mshep_rl.runtime.cluster import users_cluster_exists

if TYPE_CHECKING:
    import torch

logger = logging.getLogger(__name__)

SETUP_HOOK = f"{__name__}.install_stand_ins"
"""The function that each of Ray's workers runs first."""
VLLM_VERSION = "0.29.0"  # The one that OpenRLHF pins, and whose interface these follow.
BFLOAT16_VARIABLE = "MSHEP_ENGINE_BFLOAT16"
"""The variable that tells our engine its type. OpenRLHF asks every engine for bfloat16, whatever the actor uses."""
TIMEOUT = timedelta(minutes=30)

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
    install_stand_ins()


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
    variables = _DEEPSPEED_VARIABLES | {BFLOAT16_VARIABLE: "1" if flags["ds.param_dtype"] == "bf16" else ""}
    if "OMP_NUM_THREADS" not in os.environ and not users_cluster_exists():  # Ray would give each worker one thread.
        variables["OMP_NUM_THREADS"] = str(_threads_per_worker(flags))
    return variables


def _threads_per_worker(flags: Flags) -> int:
    """Shares this machine's cores among the processes that compute at the same time."""
    ranks = sum(sizes.gpus_of(model, flags) for model in sizes.deepspeed_models(flags))
    engines = int(flags["vllm.num_engines"] or 1)
    busy = ranks + engines if flags["train.async_enable"] else max(ranks, engines)
    return max(1, len(os.sched_getaffinity(0)) // busy)


# The stand-ins


@dataclass
class SamplingParams:
    """The fields of vLLM's class that OpenRLHF's samples_generator.py sets."""

    temperature: float
    top_p: float
    top_k: int
    max_tokens: int | None
    min_tokens: int
    skip_special_tokens: bool
    logprobs: int | None


def install_stand_ins() -> None:
    """Puts the stand-ins in `sys.modules`."""
    gc.set_threshold(50_000)  # Each worker is about to import 5,000 modules, on the few cores that all of them share.
    install_flash_attention()

    # trainer/ray/vllm_engine.py and trainer/ppo_utils/samples_generator.py use these.
    _add_module(
        "vllm",
        __version__=VLLM_VERSION,
        SamplingParams=SamplingParams,
        AsyncEngineArgs=SimpleNamespace,
        AsyncLLMEngine=SimpleNamespace(from_engine_args=_engine),
    )
    _add_module("vllm.inputs", TokensPrompt=dict)
    _add_module("vllm.utils", random_uuid=lambda: uuid.uuid4().hex)

    # `stateless_init_process_group` in utils/distributed_util.py uses these.
    _add_module("vllm.distributed.utils", StatelessProcessGroup=SimpleNamespace(create=WeightGroup))
    _add_module("vllm.distributed.device_communicators.pynccl", PyNcclCommunicator=lambda group, device: group)


def install_flash_attention() -> None:
    # models/ring_attn_utils.py imports these at its top, and calls them only when packing.
    functions = ("index_first_axis", "pad_input", "rearrange", "unpad_input")
    _add_module("flash_attn.bert_padding", **dict.fromkeys(functions, _no_gpu))
    _add_module("flash_attn.utils.distributed", all_gather=_no_gpu)
    # The package itself stays unimportable, even if installed, so that transformers and OpenRLHF fall back on torch.
    sys.modules["flash_attn"] = None  # type: ignore[assignment]


def _add_module(name: str, **members: object) -> None:
    sys.modules[name] = module_from_spec(ModuleSpec(name, loader=None))
    vars(sys.modules[name]).update(members)


def _no_gpu(*_: object, **__: object) -> NoReturn:
    raise RuntimeError("flash-attention needs a GPU")


def _engine(arguments: SimpleNamespace) -> object:
    from mshep_rl.ppo.openrlhf.cpu.engine import Engine

    bfloat16 = os.environ.get(BFLOAT16_VARIABLE)
    return Engine(arguments.model, arguments.seed, cpu_dtype="bfloat16" if bfloat16 else None)


class WeightGroup:
    """The process group that carries new weights from the actor to the engines, over gloo."""

    def __init__(self, host: str, port: int, rank: int, world_size: int) -> None:
        import torch.distributed as dist

        store = open_store("weights", host, port, rank, world_size)
        self._group: Any = dist.ProcessGroupGloo(store, rank, world_size, TIMEOUT)

    def broadcast(self, tensor: "torch.Tensor", src: int, stream: object = None) -> None:
        self._group.broadcast(tensor, src).wait()


def open_store(group: str, host: str, port: int, rank: int, world_size: int) -> "torch.distributed.Store":
    """Returns the store in which a group's members meet.

    On loopback it is a file: torch's TCP store listens on every interface, and asks DNS for its clients' names.
    """
    import ray
    import torch.distributed as dist

    if host != "127.0.0.1":
        return dist.TCPStore(host, port, world_size, is_master=rank == 0, timeout=TIMEOUT)
    session = Path(ray._private.worker._global_node.get_session_dir_path())
    job = ray.get_runtime_context().get_job_id()
    store = dist.FileStore(str(session / f"{group}-{job}-{port}"), world_size)
    store.set_timeout(TIMEOUT)
    return store
