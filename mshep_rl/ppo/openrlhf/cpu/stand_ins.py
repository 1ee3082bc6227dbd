"""Stand-ins for what OpenRLHF always imports and that needs CUDA: the modules `vllm` and `flash_attn`, and NCCL.

Every Ray worker imports this module, so it loads torch only inside its functions.
"""

import gc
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

if TYPE_CHECKING:
    import torch

VLLM_VERSION = "0.29.0"  # The one that OpenRLHF pins, and whose interface these follow.
BFLOAT16_VARIABLE = "MSHEP_ENGINE_BFLOAT16"
"""The variable that tells our engine its type. OpenRLHF asks every engine for bfloat16, whatever the actor uses."""
TIMEOUT = timedelta(minutes=30)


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


def install() -> None:
    """Puts the stand-ins in `sys.modules`."""
    gc.set_threshold(50_000)  # Each worker is about to import 5,000 modules, on the few cores that all of them share.
    install_flash_attention()
    _install_vllm()


def install_flash_attention() -> None:
    # models/ring_attn_utils.py imports these at its top, and calls them only when packing.
    _add_module(
        "flash_attn.bert_padding",
        **dict.fromkeys(("index_first_axis", "pad_input", "rearrange", "unpad_input"), _no_gpu),
    )
    _add_module("flash_attn.utils.distributed", all_gather=_no_gpu)
    # The package itself stays unimportable, even if installed, so that transformers and OpenRLHF fall back on torch.
    sys.modules["flash_attn"] = None  # type: ignore[assignment]


def _install_vllm() -> None:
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
