"""What a generator is asked, and what it answers."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Protocol

from pydantic import Field, NonNegativeFloat

from mshep_rl.config import Config, Count
from mshep_rl.tasks import Task

PREFIX_CACHE_GIB = 2.0
BATCHES_A_ROUND = 8
"""What a generator is handed at once: enough to sort its rows by length, and for one short batch not to matter."""

StopTexts = tuple[Annotated[str, Field(min_length=1)], ...]


class Sampling(Config):
    temperature: NonNegativeFloat = 1.0
    """The sampling temperature. 0 is greedy."""
    top_p: float = Field(1.0, gt=0, le=1)
    """The share of the probability that nucleus sampling keeps."""
    max_new_tokens: Count = 512
    """The most tokens in a completion. One that reaches this limit is cut off, and has no answer."""
    stop: StopTexts = ()
    """A completion ends before the first of these texts, and does not count as cut off."""
    batch_size: Count = 64
    """Rows that transformers decodes at once. Any generator is handed several times as many."""

    @property
    def identity(self) -> dict[str, Any]:
        """The batch size may change, as it must after running out of memory. So may a stage's own engine."""
        return self.model_dump(exclude={"batch_size", "engine"})


@dataclass(frozen=True)
class Request:
    problem: str
    prefix: str = ""
    """The start of the response. In a chat template it is continued inside the assistant's turn."""
    n: int = 1
    seed: int = 0
    """With its seed, a request draws the same whatever it is batched with, up to rounding."""
    quotes_a_model: bool = False
    """The problem holds a model's text, so whatever looks like a special token in it stays text."""


@dataclass(frozen=True)
class Completion:
    text: str
    """What follows the prefix."""
    finish: Literal["end", "stop", "length"]
    """By the model's own end, by a stop string, or by `max_new_tokens`."""
    prompt_tokens: int
    generated_tokens: int

    @property
    def cut_off(self) -> bool:
        return self.finish == "length"


Advance = Callable[[int], None] | None
"""Hears how many completions have just finished."""


class Generator(Protocol):
    task: Task

    def generate(
        self, requests: Sequence[Request], sampling: Sampling, advance: Advance = None
    ) -> list[list[Completion]]:
        """Each request's `n` completions; or none, where its prompt and `max_new_tokens` pass the model's context."""
        ...

    def close(self) -> None:
        """Gives back the memory or the connections."""
        ...


def seed_for(*parts: object) -> int:
    """From the run's seed, a problem's id and whatever else tells a draw from the others."""
    return int.from_bytes(hashlib.blake2b(ascii(parts).encode(), digest_size=8).digest(), "big") >> 11
