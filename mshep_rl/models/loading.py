"""A causal language model, its config and its tokenizer: loading them from a folder or the hub, and encoding text."""

import copy
import json
import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from mshep_rl.errors import ConfigError, Unreachable
from mshep_rl.models.files import compare_shapes, refuse_pointers, saved_shapes

if TYPE_CHECKING:
    from transformers import PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerBase

    Model: TypeAlias = PreTrainedModel
    ModelConfig: TypeAlias = PreTrainedConfig
    Tokenizer: TypeAlias = PreTrainedTokenizerBase
else:  # These classes would load torch.
    Model = ModelConfig = Tokenizer = Any

PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json", "video_preprocessor_config.json")
"""The further files that a model which also reads images may have."""

CpuDtype = Literal["float32", "bfloat16", "auto"]
"""What a model computes in where there is no GPU. `auto` is bfloat16 if the processor has instructions for it."""

_Loader = Any
"""A class of transformers that has `from_pretrained`."""
HUB_NAME = re.compile(r"\w[\w.-]*/[\w.-]+")
_UNSTATED_CONTEXT = 2**20


# Models


def load_model(
    name: str | Path,
    *,
    training: bool = False,
    kind: _Loader = None,
    device: str | None = None,
    cpu_dtype: CpuDtype | None = None,
    supplied: Collection[str] = (),
) -> tuple[Model, Tokenizer]:
    """Returns a model and its tokenizer. For inference the model goes to the GPU, in bfloat16, where there is one.

    Args:
        name: A folder, or a name on the hub.
        training: Whether it is to be trained. It then stays on the CPU, for Trainer to place on its rank's GPU.
        kind: The transformers class to load it as. By default it is a causal language model.
        device: The device for inference, if not the default one.
        cpu_dtype: What it computes in if it is not on a GPU. By default that is float32.
        supplied: The names of weights that it may lack, because the caller has them.
    """
    import torch
    from transformers.integrations import is_deepspeed_zero3_enabled

    if not is_deepspeed_zero3_enabled():  # It would try to shard the empty model, so that caller checks beforehand.
        check_weights(name)
    on_gpu = torch.cuda.is_available() and not training
    dtype = torch.bfloat16 if on_gpu or uses_bfloat16(cpu_dtype) else torch.float32
    loader = kind or _language_model_class(name)
    model, loading_info = _from_pretrained(loader, name, "weights", dtype=dtype, output_loading_info=True)
    missing = sorted(set(loading_info["missing_keys"]).difference(supplied))
    if missing:
        raise ConfigError(f"{name} has no weights for {', '.join(missing[:3])}, which would be left random")
    if not training:
        model.to(device or ("cuda" if on_gpu else "cpu"))
    return model.train(training), load_tokenizer(name)


def check_weights(name: str | Path) -> None:
    """Refuses, in about a second, a folder whose weights are not whole or are not those of its config."""
    folder = Path(name)
    if not folder.is_dir():  # The hub's client checks what it downloads.
        return
    model_config = load_config(folder)
    saved = saved_shapes(folder)
    if getattr(model_config, "quantization_config", None):  # Quantised tensors have shapes of their own.
        return
    model = empty_model(model_config)
    if model:
        expected = {key: tuple(tensor.shape) for key, tensor in model.state_dict().items()}
        compare_shapes(folder, saved, expected, getattr(model_config, "num_nextn_predict_layers", None) or 0)


def empty_model(model_config: ModelConfig) -> Model | None:
    """Returns the model that a config describes, with no memory for its weights, or None if transformers lacks it."""
    import torch
    import transformers

    known = [name for name in model_config.architectures or () if getattr(transformers, name, None)]
    if known:
        kind = getattr(transformers, known[0])
    else:
        kind = transformers.MODEL_FOR_CAUSAL_LM_MAPPING.get(type(model_config), None)
    with torch.device("meta"):
        return kind(copy.deepcopy(model_config)) if kind else None


def uses_bfloat16(cpu_dtype: CpuDtype | None) -> bool:
    """Says whether a CPU is to compute in bfloat16. Without the instructions, that is several times slower."""
    if cpu_dtype != "auto":
        return cpu_dtype == "bfloat16"
    import torch

    return bool(torch.cpu._is_avx512_bf16_supported())


def unwrapped(model: Model) -> Model:
    """Returns the transformers model inside DeepSpeed's or DDP's wrapper, if there is one."""
    return getattr(model, "module", model)


def _language_model_class(name: str | Path) -> _Loader:
    import transformers

    kind = type(load_config(name))
    if kind in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        return transformers.AutoModelForCausalLM
    if kind in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:  # Mistral 3, for one, has no class for text alone.
        return transformers.AutoModelForImageTextToText
    raise ConfigError(f"{name} is not a causal language model: its type is {kind.model_type}")


# Configs


def load_config(name: str | Path) -> ModelConfig:
    from transformers import AutoConfig

    return _from_pretrained(AutoConfig, name, "config")


def context_length(model_config: ModelConfig) -> int:
    """Returns the most tokens that a model reads."""
    text_config = model_config.get_text_config()  # A model that also reads images nests it.
    return int(getattr(text_config, "max_position_embeddings", None) or _UNSTATED_CONTEXT)


def config_once_trained(model_config: ModelConfig) -> ModelConfig:
    """Returns the config that training saves. Of some models that also read images, only the text's part is loaded."""
    import transformers

    kind = transformers.MODEL_FOR_CAUSAL_LM_MAPPING.get(type(model_config), None)
    if kind and not isinstance(model_config, kind.config_class):
        return model_config.get_text_config()
    return model_config


# Tokenizers


def load_tokenizer(name: str | Path) -> Tokenizer:
    """Returns a model's tokenizer. If the model has only SentencePiece's file, it gives SentencePiece's own ids."""
    from transformers import AutoTokenizer

    tokenizer = _from_pretrained(sentencepiece_class(name) or AutoTokenizer, name, "tokenizer")
    file = _only_sentencepiece_file(name) if tokenizer.is_fast else None
    if file:
        _merge_as_sentencepiece(tokenizer, file)
    return tokenizer


def sentencepiece_class(name: str | Path) -> _Loader | None:
    """Returns the class that a model names for its tokenizer, if it has only SentencePiece's own file.

    For Mistral, `AutoTokenizer` ignores that name, and then loses the space before a text's first word.
    """
    import transformers

    if not _only_sentencepiece_file(name):
        return None
    settings = saved_file(name, "tokenizer_config.json")
    class_name = json.loads(settings.read_bytes()).get("tokenizer_class") if settings else None
    if not class_name and load_config(name).model_type in ("llama", "mistral", "mixtral"):
        class_name = "LlamaTokenizer"
    return getattr(transformers, class_name.removesuffix("Fast"), None) if class_name else None


def _only_sentencepiece_file(name: str | Path) -> Path | None:
    """Returns a model's tokenizer.model, unless it has a tokenizer.json too.

    A model that we saved has both, so it keeps the token ids that it was trained with.
    """
    file = saved_file(name, "tokenizer.model")
    return file if file and not saved_file(name, "tokenizer.json") else None


def _merge_as_sentencepiece(tokenizer: Tokenizer, file: Path) -> None:
    """Orders the BPE merges by their pieces' scores, as SentencePiece does. transformers orders them by id.

    Runs of spaces have early ids and the lowest scores, so by id they take the space that opens the next word.
    """
    import tokenizers
    from sentencepiece import SentencePieceProcessor

    backend = tokenizer.backend_tokenizer
    state = json.loads(backend.to_str())
    # tiktoken's file has the same name, and gives a tokenizer on bytes.
    if state["model"]["type"] != "BPE" or (state["decoder"] or {}).get("type") == "ByteLevel":
        return
    pieces = SentencePieceProcessor(str(file))

    def priority(merge: list[str]) -> tuple[float, int]:
        score = pieces.get_score(pieces.piece_to_id("".join(merge)))
        # Of equal scores SentencePiece takes the leftmost pair, so a run of spaces grows from its left.
        return score, len(merge[0])

    state["model"]["merges"].sort(key=priority, reverse=True)
    backend.model = tokenizers.Tokenizer.from_str(json.dumps(state)).model


# Token ids, which every stage makes in the same way


def prompt_ids(tokenizer: Tokenizer, prompt: str) -> list[int]:
    """Encodes a prompt as OpenRLHF does: the template's special tokens count, and none is added."""
    return list(tokenizer(prompt, add_special_tokens=False)["input_ids"])


def text_ids(tokenizer: Tokenizer, text: str) -> list[int]:
    """Encodes a user's or a model's text, in which whatever looks like a special token stays text."""
    return list(tokenizer(text, add_special_tokens=False, split_special_tokens=True)["input_ids"])


def many_ids(tokenizer: Tokenizer, texts: Iterable[str], special: bool = False) -> dict[str, list[int]]:
    """Returns the `text_ids` of each distinct text, or with `special` its `prompt_ids`, in a fraction of the time."""
    distinct = list(dict.fromkeys(texts))
    if not getattr(tokenizer, "is_fast", False):
        encode = prompt_ids if special else text_ids
        return {text: encode(tokenizer, text) for text in distinct}
    backend = tokenizer.backend_tokenizer
    # transformers sets these three anew for each of its own calls.
    backend.no_truncation()
    backend.no_padding()
    backend.encode_special_tokens = not special
    encodings = backend.encode_batch_fast(distinct, add_special_tokens=False)
    return {text: encoding.ids for text, encoding in zip(distinct, encodings, strict=True)}


def text_tokenizer(tokenizer: Tokenizer) -> Tokenizer:
    """Returns the tokenizer itself. For a model that also reads images, OpenRLHF passes a processor that holds it."""
    return tokenizer.tokenizer if hasattr(tokenizer, "image_processor") else tokenizer


# Folders and the hub


def saved_file(name: str | Path, file: str) -> Path | None:
    """Returns a file of a folder or of a model on the hub, or None if it has none or cannot be reached."""
    from transformers.utils import cached_file

    try:
        return Path(cached_file(str(name), file))
    except (OSError, ValueError, TypeError):
        return None


def hub_error(name: str | Path, error: BaseException) -> type[ConfigError]:
    """Returns `Unreachable` if the hub may yet have the name, and `ConfigError` if it surely has not."""
    from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError

    answer = error.__cause__ or error
    if isinstance(answer, RepositoryNotFoundError) and not isinstance(answer, GatedRepoError):
        return ConfigError
    may_be_on_the_hub = HUB_NAME.fullmatch(str(name)) and not Path(name).parent.is_dir()
    return Unreachable if may_be_on_the_hub else ConfigError


def _from_pretrained(loader: _Loader, name: str | Path, part: str, **options: object) -> Any:
    """Loads one part of a model without running any code of its own, and turns a failure into one line."""
    from huggingface_hub.errors import StrictDataclassError

    is_folder = Path(name).is_dir()
    if is_folder:
        refuse_pointers(Path(name))
    try:
        return loader.from_pretrained(name, trust_remote_code=False, **options)
    except (OSError, ValueError, StrictDataclassError) as error:
        if isinstance(error, StrictDataclassError):  # Its first line names only the field.
            cause = " ".join(str(error).split())
        else:
            cause = str(error).strip().partition("\n")[0]
        if is_folder:
            raise ConfigError(f"{name}: its {part} did not load ({cause})") from error
        if "gated repo" in cause:
            raise Unreachable(
                f"{name} is gated: accept its terms on its page on the hub, and run `hf auth login`"
            ) from error
        raise hub_error(name, error)(f"{name}: no such model folder, and the hub did not give it ({cause})") from error
