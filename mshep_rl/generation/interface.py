"""The interface of a generator, and how every backend reads a request."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Literal, Protocol

from pydantic import Field, NonNegativeFloat

from mshep_rl.config import Config, Count, RawConfig
from mshep_rl.models import Tokenizer, prompt_ids, text_ids
from mshep_rl.records import Episode, Problem
from mshep_rl.runtime import machine
from mshep_rl.tasks import PLACEHOLDER, Task

PREFIX_CACHE_GIB = 2.0
"""The default memory for the prefix cache of transformers on a CPU."""
BATCHES_A_ROUND = 8
"""The batches that a generator is handed at once. It can then sort rows by length, and one short batch costs little."""
_CPU_BATCH_SIZE = 64
_GPU_BATCH_SIZE = 1024

StopTexts = tuple[Annotated[str, Field(min_length=1)], ...]
Finish = Literal["end", "stop", "length"]
"""What ended a completion: the model's own end-of-sequence token, a stop text, or `max_new_tokens`."""


class Sampling(Config):
    """How completions are drawn."""

    temperature: NonNegativeFloat = 1.0
    """The sampling temperature. 0 is greedy."""
    top_p: float = Field(1.0, gt=0, le=1)
    """The share of the probability that nucleus sampling keeps."""
    max_new_tokens: Count = 512
    """The most tokens in a completion. One that reaches this limit is cut off, and has no answer."""
    stop: StopTexts = ()
    """A completion ends before the first of these texts, and does not count as cut off."""
    batch_size: Count | None = None
    """The most rows that transformers decodes at once, if memory allows. None is 1024 on a GPU, and 64 on a CPU."""

    @property
    def identity(self) -> RawConfig:
        """The settings that the completions depend on. The batch size may change."""
        return self.model_dump(exclude={"batch_size", "engine"})

    def batch_limit(self, gpu: bool | None = None) -> int:
        """Returns `batch_size`, or else the default for a GPU or a CPU. Without `gpu`, it is that for this machine."""
        if self.batch_size:
            return self.batch_size
        if gpu is None:
            gpu = machine.has_gpu()
        return _GPU_BATCH_SIZE if gpu else _CPU_BATCH_SIZE


@dataclass(frozen=True)
class Request:
    """A request for `n` completions of a problem's prompt."""

    problem: str
    prefix: str = ""
    """The start of the response. In a chat template it is continued inside the assistant's turn."""
    n: int = 1
    seed: int = 0
    """With its seed, a request draws the same whatever it is batched with, up to rounding."""
    quotes_a_model: bool = False
    """Whether the problem holds a model's text, in which whatever looks like a special token must stay text."""
    row: Problem | None = None
    """The problem's whole record, from which a task's environment starts."""
    replay: Episode | None = None
    """The turns that such an environment plays again first. They take the place of `prefix`."""
    ids: tuple[int, ...] = ()
    """The tokens to continue, in place of the prompt and the prefix."""


@dataclass(frozen=True)
class Completion:
    """The text that follows a request's prefix, and what it cost."""

    text: str
    finish: Finish
    prompt_tokens: int
    generated_tokens: int
    stop_text: str = ""
    """The stop text that ended it, if one did."""
    episode: Episode | None = None
    """For a task with an environment: the whole episode, with the turns that were played again."""

    @property
    def cut_off(self) -> bool:
        return self.finish == "length"


Advance = Callable[[int], None] | None
"""A function that is told how many completions have just finished."""


class Generator(Protocol):
    """A language model that completes the prompts of one task."""

    task: Task

    def generate(
        self, requests: Sequence[Request], sampling: Sampling, advance: Advance = None
    ) -> list[list[Completion]]:
        """Returns each request's `n` completions, or none if its prompt and `max_new_tokens` pass the context."""
        ...

    def close(self) -> None:
        """Gives back the memory or the connections."""
        ...


def seed_for(*parts: object) -> int:
    """Returns a seed made of the run's seed, a problem's id and whatever else tells a draw from the others."""
    return int.from_bytes(hashlib.blake2b(ascii(parts).encode(), digest_size=8).digest(), "big") >> 11


def request_ids(request: Request, task: Task, tokenizer: Tokenizer) -> list[int]:
    """Returns the ids of the request's prompt, followed by those of its prefix."""
    if request.ids:
        return list(request.ids)
    problem = request.problem
    prefix = response_ids(request.prefix, task, tokenizer)
    if request.quotes_a_model and text_ids(tokenizer, problem) != prompt_ids(tokenizer, problem):
        before, _, after = task.render(PLACEHOLDER, tokenizer).partition(PLACEHOLDER)
        return prompt_ids(tokenizer, before) + text_ids(tokenizer, problem) + prompt_ids(tokenizer, after) + prefix
    return prompt_ids(tokenizer, task.render(problem, tokenizer)) + prefix


def response_ids(text: str, task: Task, tokenizer: Tokenizer) -> list[int]:
    """Encodes a response, whose think tags are tokens again. One that spells out a hidden token stays all text."""
    if any(token in text for token in task.hidden_tokens(tokenizer).values()):
        return text_ids(tokenizer, text)
    return prompt_ids(tokenizer, text)


def before_stop(text: str, stops: Sequence[str]) -> str | None:
    """Returns the text before the first stop text, or None if none occurs."""
    stop = first_stop(text, stops)
    return text[: text.index(stop)] if stop else None


def first_stop(text: str, stops: Sequence[str]) -> str:
    """Returns the stop text that occurs first, or the empty text if none does."""
    return min((stop for stop in stops if stop in text), key=text.index, default="")
