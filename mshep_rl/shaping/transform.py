"""What a transform is. It maps one response's step values x_1..x_K, with K >= 1, to new ones."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from mshep_rl.config import Config

Needs = Literal["earlier steps", "later steps", "a group"]
"""The most that a transform must see, beside step k, to give x_k."""


@dataclass(frozen=True)
class Response:
    """What a transform may know of a response, beside its step values."""

    lengths: Sequence[int]
    """The length of each step: in tokens where those are known, and else in characters."""
    steps: Sequence[str] | None = None
    """The text of each step. None if the caller has only the scores."""
    correct: bool | None = None
    """Whether its answer is right. None if the caller has only the scores."""
    headroom: float = math.inf
    """The step value that, times `step.weight`, is worth as much as a right answer."""


class BaseTransform(Config):
    @property
    def needs(self) -> Needs:
        return "earlier steps"

    @property
    def needs_probabilities(self) -> bool:
        """Whether the transform makes sense only for values from 0 to 1."""
        return False

    @property
    def gives_credit(self) -> bool:
        """Whether it states each step's `credit`. It then needs the outcome, and its values add up to 0."""
        return False

    def __call__(self, x: list[float]) -> list[float]:
        raise NotImplementedError

    def on_group(self, group: list[list[float]], responses: Sequence[Response]) -> list[list[float]]:
        """Transforms the values of all responses to one problem. Some may have no steps."""
        return [self(x) if x else [] for x in group]

    def credit(self, x: list[float], response: Response) -> list[float] | None:
        """Returns what each step's advantage is to gain, if the transform says so itself.

        None leaves that to the estimator, which works it out from the rewards.
        """
        return None


class OnProbabilities(BaseTransform):
    @property
    def needs_probabilities(self) -> bool:
        return True


class LooksAhead(BaseTransform):
    @property
    def needs(self) -> Needs:
        return "later steps"
