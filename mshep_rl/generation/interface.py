"""What a generator is asked, and what it answers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from pydantic import Field, NonNegativeFloat, PositiveInt

from mshep_rl.config import Config
from mshep_rl.tasks import Task


class Sampling(Config):
    temperature: NonNegativeFloat = 1.0
    """0 is greedy."""
    top_p: float = Field(1.0, gt=0, le=1)
    max_new_tokens: PositiveInt = 512
    batch_size: PositiveInt = 64


@dataclass(frozen=True)
class Request:
    problem: str
    prefix: str = ""
    """The start of the response. In a chat template it is continued inside the assistant's turn."""


@dataclass(frozen=True)
class Completion:
    text: str
    """What follows the prefix."""
    cut_off: bool
    prompt_tokens: int
    generated_tokens: int


class Generator(Protocol):
    task: Task

    def generate(
        self, requests: Sequence[Request], sampling: Sampling, advance: Callable[[int], None] | None = None
    ) -> list[Completion]:
        """One completion for each request, in order. `advance` hears how many have just finished."""
        ...


def load_generator(model: str | Path, task: Task, seed: int) -> Generator:
    """The same calls with the same seed give the same completions."""
    from mshep_rl.generation.transformers_generator import TransformersGenerator

    return TransformersGenerator(model, task, seed)
