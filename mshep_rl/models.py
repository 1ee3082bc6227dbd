"""Loads causal language models, and turns text into token ids the same way for every stage."""

import re
from pathlib import Path
from typing import Any, Literal

from mshep_rl.errors import ConfigError, Unreachable

_HUB_NAME = re.compile(r"\w[\w.-]*/[\w.-]+")

CpuDtype = Literal["float32", "bfloat16", "auto"]
"""What a model computes in where there is no GPU. `auto` is bfloat16 if the processor has instructions for it."""


def uses_bfloat16(cpu_dtype: CpuDtype | None) -> bool:
    """Says whether a CPU is to compute in bfloat16. Without the instructions, that is several times slower."""
    if cpu_dtype != "auto":
        return cpu_dtype == "bfloat16"
    import torch

    return bool(torch.cpu._is_avx512_bf16_supported())


def load_config(name: str | Path) -> Any:
    from transformers import AutoConfig

    return _from_pretrained(AutoConfig, name, "config")


def load_tokenizer(name: str | Path) -> Any:
    from transformers import AutoTokenizer

    return _from_pretrained(AutoTokenizer, name, "tokenizer")


def load_model(
    name: str | Path,
    *,
    training: bool = False,
    kind: Any = None,
    device: str | None = None,
    cpu_dtype: CpuDtype | None = None,
) -> tuple[Any, Any]:
    """The model and its tokenizer. For inference it goes to the GPU, in bfloat16, where there is one."""
    import torch
    from transformers import AutoModelForCausalLM

    gpu = torch.cuda.is_available() and not training  # Trainer places a model itself, on its rank's GPU.
    options = {
        "dtype": torch.bfloat16 if gpu or uses_bfloat16(cpu_dtype) else torch.float32,
        "output_loading_info": True,
    }
    model, loaded = _from_pretrained(kind or AutoModelForCausalLM, name, "weights", **options)
    if missing := sorted(loaded["missing_keys"]):
        raise ConfigError(f"{name} has no weights for {', '.join(missing[:3])}, which would be left random")
    return model.to(device or ("cuda" if gpu else "cpu")).train(training), load_tokenizer(name)


def _from_pretrained(auto: Any, name: str | Path, part: str, **options: Any) -> Any:
    try:
        return auto.from_pretrained(name, trust_remote_code=False, **options)
    except (OSError, ValueError) as error:
        cause = str(error).strip().splitlines()[0]
        if Path(name).is_dir():
            raise ConfigError(f"{name}: its {part} did not load ({cause})") from error
        kind = Unreachable if _HUB_NAME.fullmatch(str(name)) and not Path(name).parent.is_dir() else ConfigError
        raise kind(f"{name}: no such model folder, and the hub did not give it ({cause})") from error


def unwrapped(model: Any) -> Any:
    """Returns the transformers model inside DeepSpeed's or DDP's wrapper, if there is one."""
    return getattr(model, "module", model)


def context_length(model_config: Any) -> int:
    return int(model_config.max_position_embeddings)


def text_tokenizer(tokenizer: Any) -> Any:
    """For a model that could also see images, OpenRLHF passes a processor, which holds the tokenizer."""
    return tokenizer.tokenizer if hasattr(tokenizer, "image_processor") else tokenizer


def prompt_ids(tokenizer: Any, prompt: str) -> list[int]:
    """As OpenRLHF encodes a prompt: the template's special tokens count, and none is added."""
    return list(tokenizer(prompt, add_special_tokens=False)["input_ids"])


def text_ids(tokenizer: Any, text: str) -> list[int]:
    """A user's or model's text, in which whatever looks like a special token stays text."""
    return list(tokenizer(text, add_special_tokens=False, split_special_tokens=True)["input_ids"])
