"""A request as token ids, and sampled ids as text, the same way for every generator."""

from collections.abc import Sequence
from typing import Any

from mshep_rl.errors import ConfigError
from mshep_rl.generation.interface import Completion, Request, Sampling
from mshep_rl.models import prompt_ids, text_ids
from mshep_rl.steps import decode
from mshep_rl.tasks import PLACEHOLDER, Task

_CONTEXT = 4


def request_ids(request: Request, task: Task, tokenizer: Any) -> list[int]:
    problem, prefix = request.problem, text_ids(tokenizer, request.prefix)
    if request.quotes_a_model and text_ids(tokenizer, problem) != prompt_ids(tokenizer, problem):
        before, _, after = task.render(PLACEHOLDER, tokenizer).partition(PLACEHOLDER)
        return prompt_ids(tokenizer, before) + text_ids(tokenizer, problem) + prompt_ids(tokenizer, after) + prefix
    return prompt_ids(tokenizer, task.render(problem, tokenizer)) + prefix


def fitting(prompts: Sequence[list[int]], sampling: Sampling, context: int) -> list[int]:
    """The indices of the prompts that leave room for `max_new_tokens`. With less, a miss could be for want of room."""
    if sampling.max_new_tokens >= context:
        raise ConfigError(f"max_new_tokens={sampling.max_new_tokens} leaves no room in the model's {context} tokens")
    return [index for index, ids in enumerate(prompts) if len(ids) + sampling.max_new_tokens <= context]


def continuation(
    tokenizer: Any, request: Request, prompt: Sequence[int], ids: Sequence[int], keep_special: bool = False
) -> str:
    """Decoded alone, a continuation would lose its first space under SentencePiece. A whole response should."""
    if request.prefix:
        before, both = (decode(tokenizer, [*prompt[-_CONTEXT:], *new], keep_special) for new in ((), ids))
        if both.startswith(before):
            return both[len(before) :]
    return decode(tokenizer, ids, keep_special)


def before_stop(text: str, stops: Sequence[str]) -> str | None:
    """None if no stop string occurs."""
    places = [place for stop in stops if (place := text.find(stop)) >= 0]
    return text[: min(places)] if places else None


class Stops:
    """Finds stop texts in sampled ids. One that holds a special token is looked for in text that keeps those."""

    def __init__(self, texts: Sequence[str], tokenizer: Any) -> None:
        self._texts, self._tokenizer = texts, tokenizer
        added = tokenizer.added_tokens_decoder.values() if texts else ()
        self._special_tokens = [token.content for token in added if token.special]
        self.with_special = [text for text in texts if any(token in text for token in self._special_tokens)]
        self._tail = 2 + max((len(text.encode()) for text in texts), default=0)  # A token holds a byte or more.

    def has_stopped(self, ids: Sequence[int]) -> bool:
        tail = ids[-self._tail :]
        if self.with_special and before_stop(decode(self._tokenizer, tail, True), self.with_special) is not None:
            return True
        return before_stop(decode(self._tokenizer, tail), self._texts) is not None

    def completion(self, request: Request, prompt: Sequence[int], ids: Sequence[int], cut_off: bool) -> Completion:
        text = continuation(self._tokenizer, request, prompt, ids)
        kept = before_stop(text, self._texts)
        if kept is None and self.with_special:
            kept = before_stop(continuation(self._tokenizer, request, prompt, ids, True), self.with_special)
            for token in self._special_tokens:
                kept = kept and kept.replace(token, "")
        if kept is not None:
            return Completion(kept, "stop", len(prompt), len(ids))
        return Completion(text, "length" if cut_off else "end", len(prompt), len(ids))
