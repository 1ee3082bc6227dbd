"""Language models as transformers has them. Most callers need only the names that are offered here.

- `loading.py` loads a model, its tokenizer and its config, and `files.py` finds what is wrong with its folder.
- `tokens.py` turns text into token ids, the same way for every stage.
- `footprint.py` estimates the memory and the disk that work on a model takes.
- `packing.py` runs a batch with no padding, and computes a shared prefix once.
- `decoding/` samples from a model: plainly, or along a tree of shared prefixes with a cache.
- `types.py` names transformers' classes for annotations.
"""

from mshep_rl.models.loading import (
    PROCESSOR_FILES,
    CpuDtype,
    check_weights,
    config_once_trained,
    context_length,
    hub_error,
    load_config,
    load_model,
    load_tokenizer,
    saved_file,
    sentencepiece_class,
    unwrapped,
    uses_bfloat16,
)
from mshep_rl.models.tokens import many_ids, prompt_ids, text_ids, text_tokenizer
from mshep_rl.models.types import Model, ModelConfig, Tokenizer

__all__ = [
    "PROCESSOR_FILES",
    "CpuDtype",
    "Model",
    "ModelConfig",
    "Tokenizer",
    "check_weights",
    "config_once_trained",
    "context_length",
    "hub_error",
    "load_config",
    "load_model",
    "load_tokenizer",
    "many_ids",
    "prompt_ids",
    "saved_file",
    "sentencepiece_class",
    "text_ids",
    "text_tokenizer",
    "unwrapped",
    "uses_bfloat16",
]
