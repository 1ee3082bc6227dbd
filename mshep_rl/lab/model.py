"""The lab's word-level tokenizer and its untrained three-layer Llama.

transformers takes seconds to import, so it is imported only where a model or a tokenizer is built.
"""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from mshep_rl.lab.problems import ADDING, AMOUNTS, MODULUS, SUBTRACTING
from mshep_rl.records import Problem

if TYPE_CHECKING:
    from transformers import LlamaForCausalLM, PreTrainedTokenizerFast

WIDTHS = {"lab": 64, "lab:small": 32}
"""The hidden size of each of the lab's models, by its name."""
CONTEXT_LENGTH = 256
FEWEST_MARKS = 12
"""The tokenizer always has words for the marks `#1` to `#12`."""


def most_operations(problems: Iterable[Problem]) -> int:
    """Returns the number of operations in the longest of the problems."""
    return max(row.problem.count("#") for row in problems)


def context_for(operations: int) -> int:
    """Returns a context length with room for a problem, a solution and a completion, as labelling needs."""
    return max(CONTEXT_LENGTH, 20 * operations)


def new_tokenizer(operations: int = 0) -> "PreTrainedTokenizerFast":
    """Builds a tokenizer with a word for each of the marks `#1`, `#2`... in a problem of so many operations."""
    from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    words = (
        *("<pad>", "<eos>", "<unk>", "\n", "Start", "?", "=", "The", "answer", "is:", "times", "*3", "+", "-"),
        *ADDING,
        *SUBTRACTING,
        *(f"{sign}{amount}" for sign in "+-" for amount in AMOUNTS),
        *(f"#{k + 1}" for k in range(max(FEWEST_MARKS, operations))),
        *map(str, range(MODULUS)),
    )
    backend = Tokenizer(models.WordLevel({word: index for index, word in enumerate(words)}, unk_token="<unk>"))
    backend.pre_tokenizer = pre_tokenizers.Split(Regex(r"\n|\S+"), behavior="removed", invert=True)
    # Words are joined by spaces, except around a newline.
    backend.decoder = decoders.Sequence(
        [decoders.WordPiece(cleanup=False), decoders.Fuse(), decoders.Replace(Regex(r" ?\n ?"), "\n")]
    )
    return PreTrainedTokenizerFast(tokenizer_object=backend, pad_token="<pad>", eos_token="<eos>", unk_token="<unk>")


def new_model(
    seed: int, operations: int = 0, name: str = "lab"
) -> tuple["LlamaForCausalLM", "PreTrainedTokenizerFast"]:
    """Builds a model with random weights, and its tokenizer."""
    from transformers import LlamaConfig, LlamaForCausalLM, set_seed

    tokenizer = new_tokenizer(operations)
    set_seed(seed)
    config = LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=WIDTHS[name],
        num_hidden_layers=3,
        num_attention_heads=WIDTHS[name] // 16,
        intermediate_size=2 * WIDTHS[name],
        initializer_range=0.05,
        max_position_embeddings=context_for(operations),
        rope_parameters={"rope_type": "default", "rope_theta": 1000.0},
        bos_token_id=None,
        eos_token_id=tokenizer.eos_token_id,
        pad_token_id=tokenizer.pad_token_id,
    )
    return LlamaForCausalLM(config), tokenizer
