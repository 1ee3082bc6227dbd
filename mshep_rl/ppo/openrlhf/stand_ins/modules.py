"""Stands in for the modules `vllm` and `flash_attn`, which OpenRLHF always imports.

Every Ray worker imports this module, so it loads torch only inside its functions.
"""

import gc
import os
import sys
import uuid
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from types import SimpleNamespace
from typing import NoReturn

from mshep_rl.ppo.openrlhf.stand_ins.weight_group import WeightGroup
from mshep_rl.ppo.stack import Stack

SETUP_HOOK = f"{__name__}.install_in_worker"
"""The function that each of Ray's workers runs first."""
VLLM_VERSION = "0.29.0"  # The one that OpenRLHF pins, and whose interface these follow.
MISSING_VARIABLE = "MSHEP_STAND_INS"
"""The variable that names the modules to stand in for, with commas between them."""
BFLOAT16_VARIABLE = "MSHEP_ENGINE_BFLOAT16"
"""The variable that tells our engine its type on a CPU. OpenRLHF asks every engine for bfloat16."""


def variables(stack: Stack) -> dict[str, str]:
    """Returns the environment of every process of a run on this stack."""
    present = {"vllm": stack.vllm, "flash_attn": stack.flash_attn}
    found = {MISSING_VARIABLE: ",".join(name for name in present if not present[name])}
    if not stack.gpu:
        found["DS_ACCELERATOR"] = "cpu"
    if not stack.nvcc:
        found["VLLM_USE_FLASHINFER_SAMPLER"] = "0"  # vLLM would compile that with nvcc.
    if not (stack.nvcc or stack.vllm):  # There may be no C compiler either, and OpenRLHF compiles its entropy.
        found["TORCH_COMPILE_DISABLE"] = "1"
    return {name: value for name, value in found.items() if value}


def install(stack: Stack) -> None:
    """Lets this process import OpenRLHF's modules on this stack."""
    os.environ.update(variables(stack))
    install_in_worker()


def install_in_worker() -> None:
    """Puts the stand-ins that the environment names in `sys.modules`."""
    gc.set_threshold(50_000)  # Each worker is about to import 5,000 modules, on the few cores that all of them share.
    missing = os.environ.get(MISSING_VARIABLE, "").split(",")
    if "vllm" in missing:
        _install_vllm()
    if "flash_attn" in missing:
        _install_flash_attn()


@dataclass(slots=True)
class SamplingParams:
    """The fields of vLLM's class that OpenRLHF sets, and an agent's stop texts. Setting any other is an error."""

    temperature: float = 1.0
    top_p: float = 1.0
    top_k: int = 0
    max_tokens: int | None = 16
    min_tokens: int = 0
    skip_special_tokens: bool = True
    logprobs: int | None = None
    stop: str | list[str] | None = None
    include_stop_str_in_output: bool = False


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


def _engine(arguments: SimpleNamespace) -> object:
    from mshep_rl.ppo.openrlhf.stand_ins.engine import Engine

    bfloat16 = os.environ.get(BFLOAT16_VARIABLE)
    return Engine(arguments.model, arguments.seed, cpu_dtype="bfloat16" if bfloat16 else None)


def _install_flash_attn() -> None:
    # models/ring_attn_utils.py imports these at its top, and calls them only when packing.
    functions = ("index_first_axis", "pad_input", "rearrange", "unpad_input")
    _add_module("flash_attn.bert_padding", **dict.fromkeys(functions, _no_packing))
    _add_module("flash_attn.utils.distributed", all_gather=_no_packing)
    # The package itself stays unimportable, even if installed, so that transformers and OpenRLHF fall back on torch.
    sys.modules["flash_attn"] = None  # type: ignore[assignment]


def _no_packing(*_: object, **__: object) -> NoReturn:
    raise RuntimeError("packing samples needs flash-attn on a GPU")


def _add_module(name: str, **members: object) -> None:
    sys.modules[name] = module_from_spec(ModuleSpec(name, loader=None))
    vars(sys.modules[name]).update(members)
