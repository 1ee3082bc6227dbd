"""The positions of steps among the tokens that were sampled."""

import re
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import accumulate
from typing import TYPE_CHECKING

from mshep_rl.steps.split import StepRule, StepVersion, split_steps
from mshep_rl.steps.thinking import KNOWN_TAGS, ThinkTags

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_INCOMPLETE = "\ufffd"  # What a tokenizer decodes part of a character to.


@dataclass(frozen=True)
class TokenSteps:
    """A decoded response, with its steps and the tokens on which they end."""

    text: str
    steps: list[str]
    ends: list[int]
    """For each step, the index of the token that holds its last character. Two steps can share one."""


@lru_cache(maxsize=8)
def hidden_tokens(
    tokenizer: "PreTrainedTokenizerBase", rule: StepRule = "line", think_tags: ThinkTags | None = None
) -> Mapping[int, str]:
    """Returns the special tokens that a response's text leaves out, by their ids.

    That is all but those which steps and answers are read by: the think tags, any pair such as `<answer>` and
    `</answer>`, and those that the step rule names.
    """
    special = {number: token.content for number, token in tokenizer.added_tokens_decoder.items() if token.special}
    needed = [rule.replace("\\", ""), *(think_tags or ())]
    for opening, closing in KNOWN_TAGS:
        # One family's tag may hold another's end token, as that of gpt-oss holds Phi's `<|end|>`.
        if any(token in opening or closing.endswith(token) for token in special.values()):
            needed += [opening, closing]
    for token in special.values():
        if re.fullmatch(r"</.{2,}>|\[/.+\]", token) and token != tokenizer.eos_token:  # `</s>` closes nothing.
            needed += [token.replace("/", "", 1), token]
    return {number: token for number, token in special.items() if not any(token in text for text in needed)}


def decode(tokenizer: "PreTrainedTokenizerBase", ids: Sequence[int], hidden: Mapping[int, str]) -> str:
    """Returns the text of the ids that are not `hidden`, with its spaces as they were sampled."""
    shown = [number for number in ids if number not in hidden]
    return str(tokenizer.decode(shown, skip_special_tokens=False, clean_up_tokenization_spaces=False))


def locate_steps(
    tokenizer: "PreTrainedTokenizerBase",
    ids: Sequence[int],
    rule: StepRule,
    think_tags: ThinkTags | None = None,
    version: StepVersion = 2,
) -> TokenSteps:
    """Cuts a sampled response into steps, and finds the token on which each step ends.

    The last step ends on the last token, which is end-of-sequence where there is one. The ids are decoded, because
    encoding the text again may give other ids than were sampled.

    Args:
        tokenizer: The tokenizer of the model that sampled the response.
        ids: The response's token ids, without the prompt's.
        rule, think_tags, version: As for `split_steps`.

    >>> from mshep_rl.lab.model import new_tokenizer
    >>> tokenizer = new_tokenizer()
    >>> locate_steps(tokenizer, tokenizer.encode("46 +9 = 55\\nThe answer is: 55"), "line").ends
    [4, 8]
    """
    hidden = hidden_tokens(tokenizer, str(rule), think_tags)
    ids = list(map(int, ids))  # A tensor's members would be found in no dict.

    @cache
    def prefix(count: int) -> str:
        return decode(tokenizer, ids[:count], hidden)

    def whole_prefix(count: int) -> str:
        # Byte-fallback tokenizers garble a whole run of byte tokens, newlines included, until its last
        # character is complete. Reading on to that point makes the search below monotonic.
        while count < len(ids) and prefix(count).endswith(_INCOMPLETE):
            count += 1
        return prefix(count)

    def tokens_holding(head: str, at_least: int) -> int:
        """Returns the smallest number of tokens whose text starts with `head`."""
        count = bisect_left(range(len(ids)), True, lo=at_least, key=lambda n: whole_prefix(n).startswith(head))
        while not prefix(count).startswith(head):
            count += 1
        return count

    text = prefix(len(ids))
    steps = split_steps(text, rule, think_tags, version)
    # Streaming the ids places most ends. Their prefixes are searched only for the ends that it leaves in doubt.
    written = _characters_written(tokenizer, ids, hidden, text)
    ends, count = [], 1
    for length in accumulate(map(len, steps[:-1])):
        streamed = bisect_left(written, length)
        # After a token that wrote nothing, the stream may have been holding the step's last character back.
        certain = streamed < len(written) and (streamed == 1 or written[streamed - 1] > written[streamed - 2])
        count = streamed if certain else tokens_holding(text[:length], count)
        ends.append(count - 1)
    return TokenSteps(text, steps, [*ends, len(ids) - 1] if steps else [])


def _characters_written(
    tokenizer: "PreTrainedTokenizerBase", ids: Sequence[int], hidden: Mapping[int, str], text: str
) -> list[int]:
    """Returns how much of `text` the first 0, 1, 2... tokens write, or just [0] where streaming cannot tell."""
    from tokenizers.decoders import DecodeStream

    stream = DecodeStream(skip_special_tokens=False)
    try:
        backend = tokenizer.backend_tokenizer
        pieces = ["" if token in hidden else stream.step(backend, token) or "" for token in ids]
    except Exception:  # The tokenizer is not a Rust one, or later bytes garbled what it had written.
        return [0]
    return [0, *accumulate(map(len, pieces))] if text.startswith("".join(pieces)) else [0]
