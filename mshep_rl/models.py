"""Loads causal language models, and turns text into token ids the same way for every stage."""

from pathlib import Path
from typing import Any

from mshep_rl.errors import ConfigError


def check_model(name: str) -> None:
    """Refuses what is neither a model folder nor on the hub, without loading any weights."""
    from huggingface_hub import hf_hub_download

    if Path(name).is_dir():
        if not (Path(name) / "config.json").is_file():
            raise ConfigError(f"{name} is not a model folder: it has no config.json")
        return
    try:
        hf_hub_download(name, "config.json")
    except Exception as error:  # The hub's client raises OSError, ValueError and httpx's errors alike.
        reason = str(error).strip().splitlines()[0]
        raise ConfigError(f"{name}: no such model folder, and the hub did not give it ({reason})") from error


def load_tokenizer(name: str | Path) -> Any:
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(name)


def load_model(name: str | Path, *, training: bool = False) -> tuple[Any, Any]:
    """The model and its tokenizer, on the GPU where there is one. Only inference on a GPU uses bfloat16 weights."""
    import torch
    from transformers import AutoModelForCausalLM

    check_model(str(name))
    gpu = torch.cuda.is_available()
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.bfloat16 if gpu and not training else torch.float32)
    return model.to("cuda" if gpu else "cpu").train(training), load_tokenizer(name)


def context_length(model: Any) -> int:
    return int(model.config.max_position_embeddings)


def prompt_ids(tokenizer: Any, prompt: str) -> list[int]:
    """As OpenRLHF encodes a prompt: the template's special tokens count, and none is added."""
    return list(tokenizer(prompt, add_special_tokens=False)["input_ids"])


def text_ids(tokenizer: Any, text: str) -> list[int]:
    """A user's or model's text, in which whatever looks like a special token stays text."""
    return list(tokenizer(text, add_special_tokens=False, split_special_tokens=True)["input_ids"])
