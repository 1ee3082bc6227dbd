"""What PPO runs on, and OpenRLHF's flags fitted to that.

OpenRLHF assumes a GPU, vLLM, flash-attn and nvcc. Here each is optional, and `openrlhf/stand_ins/` replaces those
that are missing.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from mshep_rl.models import ModelConfig
from mshep_rl.ppo.openrlhf.arguments import Arguments, Flags, finish_arguments
from mshep_rl.runtime import machine

SMALLEST_VLLM_HEAD = 32
"""The smallest size of an attention head that all of vLLM's kernels take."""

_NEED_A_GPU = ("ds.load_in_4bit", "ds.use_liger_kernel", "train.enable_ema", "ds.lora.rank", "ds.tensor_parallel_size")
_NEED_VLLM = (
    "vllm.tensor_parallel_size",
    "vllm.sync_with_ray",
    "train.partial_rollout_enable",
    "data.max_images_per_prompt",
)
_NEED_FLASH_ATTN = ("ds.ring_attn_size",)
_NEED_NVCC = ("ds.deepcompile",)
_HELP_ONLY_ON_A_GPU = (
    "ds.packing_samples",
    "ds.enable_sleep",
    "ds.adam_offload",
    "vllm.enable_sleep",
    "train.colocate_all",
)
_ONE_RANK_EACH = {f"{model}.num_gpus_per_node": 1 for model in ("actor", "ref", "critic", "reward")}


@dataclass(frozen=True)
class Stack:
    """The parts that a run uses, of the four that OpenRLHF assumes."""

    gpu: bool
    vllm: bool
    flash_attn: bool
    nvcc: bool
    """Whether DeepSpeed can compile its Adam, or has it built."""

    def for_policy(self, model_config: ModelConfig) -> "Stack":
        """Returns the stack without vLLM if the policy's attention heads are too small for it, as the lab's are."""
        from mshep_rl.models.memory import key_shape  # It loads torch, which a Ray worker may not need.

        head_size = min(key_shape(layer)[1] for layer in model_config.get_text_config().per_layer_config)
        return replace(self, vllm=self.vllm and head_size >= SMALLEST_VLLM_HEAD)

    def __str__(self) -> str:
        device = "On GPUs" if self.gpu else "No GPU, so the CPU adapter is on"
        engine = "vLLM" if self.vllm else "the built-in engine, in place of vLLM"
        attention = "flash-attn" if self.flash_attn else "torch's, in place of flash-attn, so samples are not packed"
        adam = "DeepSpeed's" if self.nvcc else "torch's, which needs no nvcc"
        return f"{device}. Generation: {engine}. Attention: {attention}. Adam: {adam}."


CPU = Stack(gpu=False, vllm=False, flash_attn=False, nvcc=False)
"""The CPU adapter, which is the case in which all four are missing."""
FULL = Stack(gpu=True, vllm=True, flash_attn=True, nvcc=True)
"""What unmodified OpenRLHF needs."""


def installed() -> Stack:
    """Returns what this machine has. Without a GPU, the other three are of no use."""
    return with_gpu() if machine.has_gpu() else CPU


def with_gpu() -> Stack:
    """Returns what this machine's packages and compilers give a run on GPUs."""
    versions = machine.versions()
    can_compile = not machine.compiler_problems(machine.installed_tools(), machine.torch_cuda())
    return Stack(gpu=True, vllm="vllm" in versions, flash_attn="flash-attn" in versions, nvcc=can_compile)


def assumed(gpu: bool) -> Stack:
    """Returns the stack to check flags against. A login node cannot tell what a GPU's machine lacks."""
    if not gpu:
        return CPU
    return installed() if machine.has_gpu() else FULL


def flags_meant_for_gpus(flags: Flags) -> list[str]:
    """Returns the names of the flags that are set, and that nobody would set for a CPU."""
    names = (*_HELP_ONLY_ON_A_GPU, *_NEED_A_GPU, *_NEED_VLLM, *_NEED_FLASH_ATTN, *_NEED_NVCC)
    return [name for name in names if _is_on(name, flags)]


def unusable_flags(flags: Flags, stack: Stack) -> Iterator[str]:
    """Yields the reason against each flag that nothing can stand in for on this stack."""
    parts = [
        (stack.gpu, _NEED_A_GPU, "a GPU"),
        (stack.vllm, _NEED_VLLM, "vLLM on a GPU"),
        (stack.flash_attn, _NEED_FLASH_ATTN, "flash-attn on a GPU"),
        (stack.nvcc, _NEED_NVCC, "nvcc and a GPU"),
    ]
    for is_present, names, part in parts:
        for name in names:
            if _is_on(name, flags) and not is_present:
                yield f"--{name} needs {part}, which this run does not have: leave it out"


def _is_on(name: str, flags: Flags) -> bool:
    return bool(flags[name] > 1 if name.endswith("_size") else flags[name])


def adapt_flags(flags: Flags, explicit: frozenset[str], stack: Stack, *, bfloat16: bool = False) -> Flags:
    """Returns the flags without what the stack lacks. Only speed and memory change with that, and on a CPU the type."""
    adapted = dict(flags)
    if not stack.flash_attn:
        adapted["ds.packing_samples"] = False
        attention = flags["ds.attn_implementation"]
        # Other kernels with "flash" in their name come from other packages, which a GPU's user may have.
        if attention == "flash_attention_2" or ("flash" in attention and not stack.gpu):
            adapted["ds.attn_implementation"] = "sdpa"
    if not stack.gpu:
        adapted |= {name: count for name, count in _ONE_RANK_EACH.items() if name not in explicit}
        adapted["ds.param_dtype"] = "bf16" if bfloat16 else "fp32"  # OpenRLHF's parser offers only bf16 and fp16.
    return adapted


def arguments_for(flags: Flags, stack: Stack) -> Arguments:
    """Returns the arguments of OpenRLHF's `train`, for flags that have been adapted."""
    if flags["train.dynamic_batch_enable"] and not stack.flash_attn:
        # For dynamic batches, OpenRLHF's checks would turn packing and flash-attention on again.
        args = finish_arguments(flags | {"train.dynamic_batch_enable": False})
        args.train.dynamic_batch_enable = True
        args.rollout.max_tokens_per_gpu = flags["rollout.max_tokens_per_gpu"] or flags["train.max_tokens_per_gpu"]
    else:
        args = finish_arguments(flags)
    args.ds.torch_adam = not stack.nvcc  # Our strategy reads this.
    return args
