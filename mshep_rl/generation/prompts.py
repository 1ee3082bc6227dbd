"""Turns a request into token ids, and sampled ids into a completion, the same way for every generator."""

from collections.abc import Sequence

from mshep_rl.errors import ConfigError
from mshep_rl.generation.interface import Completion, Request, Sampling
from mshep_rl.models import Tokenizer, prompt_ids, text_ids
from mshep_rl.steps import decode
from mshep_rl.tasks import PLACEHOLDER, Task

_CONTEXT_TOKENS = 4
"""So many of the prompt's last tokens are decoded together with a continuation."""


def request_ids(request: Request, task: Task, tokenizer: Tokenizer) -> list[int]:
    """Returns the ids of the request's prompt, followed by those of its prefix."""
    problem = request.problem
    prefix = text_ids(tokenizer, request.prefix)
    if request.quotes_a_model and text_ids(tokenizer, problem) != prompt_ids(tokenizer, problem):
        before, _, after = task.render(PLACEHOLDER, tokenizer).partition(PLACEHOLDER)
        return prompt_ids(tokenizer, before) + text_ids(tokenizer, problem) + prompt_ids(tokenizer, after) + prefix
    return prompt_ids(tokenizer, task.render(problem, tokenizer)) + prefix


def fitting(prompts: Sequence[list[int]], sampling: Sampling, context: int) -> list[int]:
    """Returns the indices of the prompts that leave room for `max_new_tokens`, so that no miss is for want of room."""
    if sampling.max_new_tokens >= context:
        raise ConfigError(f"max_new_tokens={sampling.max_new_tokens} leaves no room in the model's {context} tokens")
    return [index for index, ids in enumerate(prompts) if len(ids) + sampling.max_new_tokens <= context]


def continuation(
    tokenizer: Tokenizer, request: Request, prompt: Sequence[int], ids: Sequence[int], keep_special: bool = False
) -> str:
    """Returns the text of sampled ids.

    SentencePiece drops the first space of what it decodes. That suits a whole response, but not one after a prefix.
    """
    if request.prefix:
        context = list(prompt[-_CONTEXT_TOKENS:])
        before = decode(tokenizer, context, keep_special)
        both = decode(tokenizer, [*context, *ids], keep_special)
        if both.startswith(before):
            return both[len(before) :]
    return decode(tokenizer, ids, keep_special)


def before_stop(text: str, stops: Sequence[str]) -> str | None:
    """Returns the text before the first stop text, or None if none occurs."""
    places = [text.index(stop) for stop in stops if stop in text]
    return text[: min(places)] if places else None


class Stops:
    """Finds stop texts in sampled ids. One that holds a special token is looked for in text that keeps those."""

    def __init__(self, texts: Sequence[str], tokenizer: Tokenizer) -> None:
        self._texts = texts
        self._tokenizer = tokenizer
        added = tokenizer.added_tokens_decoder.values() if texts else ()
        self._special_tokens = [token.content for token in added if token.special]
        self.with_special = [text for text in texts if any(token in text for token in self._special_tokens)]
        self._tail = 2 + max((len(text.encode()) for text in texts), default=0)  # A token holds a byte or more.

    def has_stopped(self, ids: Sequence[int]) -> bool:
        """Says whether the last of these ids hold a stop text."""
        tail = ids[-self._tail :]
        if self.with_special:
            text_with_special = decode(self._tokenizer, tail, keep_special=True)
            if before_stop(text_with_special, self.with_special) is not None:
                return True
        return before_stop(decode(self._tokenizer, tail), self._texts) is not None

    def completion(self, request: Request, prompt: Sequence[int], ids: Sequence[int], cut_off: bool) -> Completion:
        """Returns the sampled ids as a completion, which ends before any stop text."""
        text = continuation(self._tokenizer, request, prompt, ids)
        kept = before_stop(text, self._texts)
        if kept is None and self.with_special:
            text_with_special = continuation(self._tokenizer, request, prompt, ids, keep_special=True)
            kept = before_stop(text_with_special, self.with_special)
            if kept:
                for token in self._special_tokens:
                    kept = kept.replace(token, "")
        if kept is not None:
            return Completion(kept, "stop", len(prompt), len(ids))
        return Completion(text, "length" if cut_off else "end", len(prompt), len(ids))
