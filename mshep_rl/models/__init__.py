"""Language models as transformers has them: loading, memory estimates, packing, and two decoders.

The names here come from `loading.py`, which loads torch only when it must. `packing.py` and the decoders import it.
"""

from mshep_rl.models.loading import (
    PROCESSOR_FILES,
    CpuDtype,
    Model,
    ModelConfig,
    Tokenizer,
    check_weights,
    config_once_trained,
    context_length,
    hub_error,
    load_config,
    load_model,
    load_tokenizer,
    many_ids,
    prompt_ids,
    saved_file,
    sentencepiece_class,
    text_ids,
    text_tokenizer,
    unwrapped,
    uses_bfloat16,
)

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
