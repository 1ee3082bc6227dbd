"""Loads causal language models, and turns text into token ids the same way for every stage."""

import copy
import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

from mshep_rl.errors import ConfigError, Unreachable
from mshep_rl.models.files import compare_shapes, refuse_pointers, saved_shapes
from mshep_rl.models.types import Model as Model
from mshep_rl.models.types import ModelConfig as ModelConfig
from mshep_rl.models.types import Tokenizer as Tokenizer

_HUB_NAME = re.compile(r"\w[\w.-]*/[\w.-]+")
_NO_STATED_LIMIT = 2**20
PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json", "video_preprocessor_config.json")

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

    tokenizer = _from_pretrained(sentencepiece_class(name) or AutoTokenizer, name, "tokenizer")
    if tokenizer.is_fast and (file := _only_sentencepiece_file(name)):
        _merge_as_sentencepiece(tokenizer.backend_tokenizer, file)
    return tokenizer


def _only_sentencepiece_file(name: str | Path) -> Path | None:
    """A model that we saved has a tokenizer.json, so it keeps the token ids that it was trained with."""
    file = saved_file(name, "tokenizer.model")
    return file if file and not saved_file(name, "tokenizer.json") else None


def _merge_as_sentencepiece(backend: Any, file: Path) -> None:
    """Orders the BPE merges by their pieces' scores, as SentencePiece does. transformers orders them by id.

    Runs of spaces have early ids and the lowest scores, so by id they take the space that opens the next word.
    """
    import tokenizers
    from sentencepiece import SentencePieceProcessor

    state = json.loads(backend.to_str())
    # tiktoken's file has the same name, and gives a tokenizer on bytes.
    if state["model"]["type"] != "BPE" or (state["decoder"] or {}).get("type") == "ByteLevel":
        return
    pieces = SentencePieceProcessor(str(file))

    def priority(merge: list[str]) -> tuple[float, int]:
        """Of equal scores SentencePiece takes the leftmost pair, so a run of spaces grows from its left."""
        return pieces.get_score(pieces.piece_to_id("".join(merge))), len(merge[0])

    state["model"]["merges"].sort(key=priority, reverse=True)
    backend.model = tokenizers.Tokenizer.from_str(json.dumps(state)).model


def sentencepiece_class(name: str | Path) -> Any:
    """Returns the class that a model names for its tokenizer, if it has only SentencePiece's own file.

    For Mistral, `AutoTokenizer` ignores that name, and then loses the space before a text's first word.
    """
    import transformers

    if not _only_sentencepiece_file(name):
        return None
    settings = saved_file(name, "tokenizer_config.json")
    named = json.loads(settings.read_bytes()).get("tokenizer_class") if settings else None
    if not named and load_config(name).model_type in ("llama", "mistral", "mixtral"):
        named = "LlamaTokenizer"
    return getattr(transformers, named.removesuffix("Fast"), None) if named else None


def saved_file(name: str | Path, file: str) -> Path | None:
    """Returns a file of a folder or of a model on the hub, or None if it has none or cannot be reached."""
    from transformers.utils import cached_file

    try:
        return Path(cached_file(str(name), file))
    except (OSError, ValueError, TypeError):
        return None


def check_weights(name: str | Path) -> None:
    """Refuses, in about a second, a folder whose weights are not whole or are not those of its config."""
    if not (folder := Path(name)).is_dir():  # The hub's client checks what it downloads.
        return
    model_config = load_config(folder)
    saved = saved_shapes(folder)
    if not getattr(model_config, "quantization_config", None) and (model := empty_model(model_config)):
        expected = {key: tuple(tensor.shape) for key, tensor in model.state_dict().items()}
        compare_shapes(folder, saved, expected, getattr(model_config, "num_nextn_predict_layers", None) or 0)


def empty_model(model_config: Any) -> Any:
    """Returns the model that a config describes, with no memory for its weights. None if transformers lacks it."""
    import torch
    import transformers

    named = [getattr(transformers, name, None) for name in model_config.architectures or ()]
    kind = next(filter(None, named), None) or transformers.MODEL_FOR_CAUSAL_LM_MAPPING.get(type(model_config), None)
    with torch.device("meta"):
        return kind(copy.deepcopy(model_config)) if kind else None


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
    from transformers.integrations import is_deepspeed_zero3_enabled

    if not is_deepspeed_zero3_enabled():  # It would try to shard the empty model, so that caller checks beforehand.
        check_weights(name)
    gpu = torch.cuda.is_available() and not training  # Trainer places a model itself, on its rank's GPU.
    options = {
        "dtype": torch.bfloat16 if gpu or uses_bfloat16(cpu_dtype) else torch.float32,
        "output_loading_info": True,
    }
    model, loaded = _from_pretrained(kind or _language_model_class(name), name, "weights", **options)
    if missing := sorted(loaded["missing_keys"]):
        raise ConfigError(f"{name} has no weights for {', '.join(missing[:3])}, which would be left random")
    if not training:
        model.to(device or ("cuda" if gpu else "cpu"))
    return model.train(training), load_tokenizer(name)


def _language_model_class(name: str | Path) -> Any:
    """Some models that also read images, such as Mistral 3, have no class for text alone."""
    import transformers

    kind = type(load_config(name))
    if kind in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        return transformers.AutoModelForCausalLM
    if kind in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
        return transformers.AutoModelForImageTextToText
    raise ConfigError(f"{name} is not a causal language model: its type is {kind.model_type}")


def config_once_trained(model_config: Any) -> Any:
    """Returns the config that training saves. Of some models that also read images, only the text's part is loaded."""
    import transformers

    kind = transformers.MODEL_FOR_CAUSAL_LM_MAPPING.get(type(model_config), None)
    if kind and not isinstance(model_config, kind.config_class):
        return model_config.get_text_config()
    return model_config


def hub_error(name: str | Path, error: BaseException) -> type[ConfigError]:
    """Returns `Unreachable` if the hub may yet have the name, and `ConfigError` if it surely has not."""
    from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError

    answer = error.__cause__ or error
    if isinstance(answer, RepositoryNotFoundError) and not isinstance(answer, GatedRepoError):
        return ConfigError
    return Unreachable if _HUB_NAME.fullmatch(str(name)) and not Path(name).parent.is_dir() else ConfigError


def _from_pretrained(auto: Any, name: str | Path, part: str, **options: Any) -> Any:
    from huggingface_hub.errors import StrictDataclassError

    if Path(name).is_dir():
        refuse_pointers(Path(name))
    try:
        return auto.from_pretrained(name, trust_remote_code=False, **options)
    except (OSError, ValueError, StrictDataclassError) as error:
        cause = " ".join(str(error).split()) if isinstance(error, StrictDataclassError) else _first_line(error)
        if Path(name).is_dir():
            raise ConfigError(f"{name}: its {part} did not load ({cause})") from error
        if "gated repo" in cause:
            raise Unreachable(
                f"{name} is gated: accept its terms on its page on the hub, and run `hf auth login`"
            ) from error
        message = f"{name}: no such model folder, and the hub did not give it ({cause})"
        raise hub_error(name, error)(message) from error


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


def unwrapped(model: Any) -> Any:
    """Returns the transformers model inside DeepSpeed's or DDP's wrapper, if there is one."""
    return getattr(model, "module", model)


def context_length(model_config: Any) -> int:
    """Returns the most tokens that a model reads. A model that also sees images nests its text's config."""
    return int(getattr(model_config.get_text_config(), "max_position_embeddings", None) or _NO_STATED_LIMIT)


def text_tokenizer(tokenizer: Any) -> Any:
    """For a model that could also see images, OpenRLHF passes a processor, which holds the tokenizer."""
    return tokenizer.tokenizer if hasattr(tokenizer, "image_processor") else tokenizer


def prompt_ids(tokenizer: Any, prompt: str) -> list[int]:
    """As OpenRLHF encodes a prompt: the template's special tokens count, and none is added."""
    return list(tokenizer(prompt, add_special_tokens=False)["input_ids"])


def text_ids(tokenizer: Any, text: str) -> list[int]:
    """A user's or model's text, in which whatever looks like a special token stays text."""
    return list(tokenizer(text, add_special_tokens=False, split_special_tokens=True)["input_ids"])


def many_ids(tokenizer: Any, texts: Iterable[str], special: bool = False) -> dict[str, list[int]]:
    """Returns the `text_ids` of each distinct text, or with `special` its `prompt_ids`, in a fraction of the time."""
    distinct = list(dict.fromkeys(texts))
    if not getattr(tokenizer, "is_fast", False):
        return {text: (prompt_ids if special else text_ids)(tokenizer, text) for text in distinct}
    backend = tokenizer.backend_tokenizer  # transformers sets these three anew for each of its own calls.
    backend.no_truncation()
    backend.no_padding()
    backend.encode_special_tokens = not special
    encodings = backend.encode_batch_fast(distinct, add_special_tokens=False)
    return {text: encoding.ids for text, encoding in zip(distinct, encodings, strict=True)}
