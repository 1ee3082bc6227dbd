"""Finds the sampled token on which each step ends."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import accumulate
from typing import Any

from mshep_rl.steps.rules import StepRule
from mshep_rl.steps.split import split_steps

_INCOMPLETE = "\ufffd"  # What a tokenizer decodes part of a character to.


@dataclass(frozen=True)
class TokenSteps:
    text: str
    steps: list[str]
    ends: list[int]
    """For each step, the index of the token that holds its last character. Two steps can share one."""


def decode(tokenizer: Any, ids: Sequence[int], keep_special: bool = False) -> str:
    return str(tokenizer.decode(list(ids), skip_special_tokens=not keep_special, clean_up_tokenization_spaces=False))


def locate_steps(tokenizer: Any, ids: Sequence[int], rule: StepRule) -> TokenSteps:
    """Splits a sampled response. Its last step ends on its last token: end-of-sequence, where there is one.

    This decodes the ids, because encoding the text again may give other ids than were sampled. It streams them, and
    searches among their prefixes only for the ends that streaming leaves in doubt.
    """

    @cache
    def prefix(count: int) -> str:
        return decode(tokenizer, ids[:count])

    def whole_prefix(count: int) -> str:
        # Byte-fallback tokenizers garble a whole run of byte tokens, newlines included, until its last
        # character is complete. Reading on to that point makes the search below monotonic.
        while count < len(ids) and prefix(count).endswith(_INCOMPLETE):
            count += 1
        return prefix(count)

    def tokens_holding(head: str, at_least: int) -> int:
        count = bisect_left(range(len(ids)), True, lo=at_least, key=lambda n: whole_prefix(n).startswith(head))
        while not prefix(count).startswith(head):
            count += 1
        return count

    text = prefix(len(ids))
    steps = split_steps(text, rule)
    written = _characters_written(tokenizer, ids, text)
    ends, count = [], 1
    for length in accumulate(map(len, steps[:-1])):
        streamed = bisect_left(written, length)
        # After a token that wrote nothing, the stream may have been holding the step's last character back.
        certain = streamed < len(written) and (streamed == 1 or written[streamed - 1] > written[streamed - 2])
        count = streamed if certain else tokens_holding(text[:length], count)
        ends.append(count - 1)
    return TokenSteps(text, steps, [*ends, len(ids) - 1] if steps else [])


def _characters_written(tokenizer: Any, ids: Sequence[int], text: str) -> list[int]:
    """How much of `text` the first 0, 1, 2... tokens write, in linear time. Just [0] where streaming cannot tell."""
    from tokenizers.decoders import DecodeStream

    stream = DecodeStream(skip_special_tokens=True)
    try:
        backend = tokenizer.backend_tokenizer
        pieces = [stream.step(backend, token) or "" for token in ids]
    except Exception:  # The tokenizer is not a Rust one, or later bytes garbled what it had written.
        return [0]
    return [0, *accumulate(map(len, pieces))] if text.startswith("".join(pieces)) else [0]
