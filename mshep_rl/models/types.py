"""The names of transformers' classes for annotations, which import no torch at run time."""

from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    from transformers import PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerBase

    Model: TypeAlias = PreTrainedModel
    ModelConfig: TypeAlias = PreTrainedConfig
    Tokenizer: TypeAlias = PreTrainedTokenizerBase
else:
    Model = ModelConfig = Tokenizer = Any
