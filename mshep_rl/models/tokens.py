"""Token ids of prompts and of other texts, made the same way for every stage."""

from collections.abc import Iterable

from mshep_rl.models.types import Tokenizer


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
