"""Modules that OpenRLHF always imports, and that need CUDA. Every Ray worker runs this, so it loads no torch."""

import gc
import os
import sys
import uuid
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from types import SimpleNamespace
from typing import Any, NoReturn

VLLM_VERSION = "0.29.0"  # The one that OpenRLHF pins, and whose interface these follow.
BFLOAT16_VARIABLE = "MSHEP_ENGINE_BFLOAT16"
"""OpenRLHF asks every engine for bfloat16, whatever the actor trains in, so ours learns its type from this."""


@dataclass
class SamplingParams:
    """The fields that OpenRLHF's samples_generator.py sets."""

    temperature: float
    top_p: float
    top_k: int
    max_tokens: int | None
    min_tokens: int
    skip_special_tokens: bool
    logprobs: int | None


def install() -> None:
    gc.set_threshold(50_000)  # Each worker is about to import 5,000 modules, on the few cores that all of them share.
    install_flash_attention()
    _install_vllm()


def install_flash_attention() -> None:
    # models/ring_attn_utils.py imports these at its top, and calls them only when packing.
    _module(
        "flash_attn.bert_padding",
        **dict.fromkeys(("index_first_axis", "pad_input", "rearrange", "unpad_input"), _no_gpu),
    )
    _module("flash_attn.utils.distributed", all_gather=_no_gpu)
    # The package itself stays unimportable, even if installed, so that transformers and OpenRLHF fall back on torch.
    sys.modules["flash_attn"] = None  # type: ignore[assignment]


def _install_vllm() -> None:
    # trainer/ray/vllm_engine.py and trainer/ppo_utils/samples_generator.py.
    _module(
        "vllm",
        __version__=VLLM_VERSION,
        SamplingParams=SamplingParams,
        AsyncEngineArgs=SimpleNamespace,
        AsyncLLMEngine=SimpleNamespace(from_engine_args=_engine),
    )
    _module("vllm.inputs", TokensPrompt=dict)
    _module("vllm.utils", random_uuid=lambda: uuid.uuid4().hex)

    # `stateless_init_process_group` in utils/distributed_util.py.
    _module("vllm.distributed.utils", StatelessProcessGroup=SimpleNamespace(create=_weight_group))
    _module("vllm.distributed.device_communicators.pynccl", PyNcclCommunicator=lambda group, device: group)


def _module(name: str, **members: Any) -> None:
    sys.modules[name] = module_from_spec(ModuleSpec(name, loader=None))
    vars(sys.modules[name]).update(members)


def _no_gpu(*_: Any, **__: Any) -> NoReturn:
    raise RuntimeError("flash-attention needs a GPU")


def _engine(arguments: SimpleNamespace) -> Any:
    from mshep_rl.ppo.openrlhf.cpu.engine import Engine

    return Engine(arguments.model, arguments.seed, "bfloat16" if os.environ.get(BFLOAT16_VARIABLE) else None)


def _weight_group(host: str, port: int, rank: int, world_size: int) -> Any:
    from mshep_rl.ppo.openrlhf.cpu.groups import WeightGroup

    return WeightGroup(host, port, rank, world_size)
