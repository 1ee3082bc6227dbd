"""What a transform is. It maps one response's step values x_1..x_K, with K >= 1, to new ones."""

from collections.abc import Sequence
from typing import Literal

from mshep_rl.config import Config

Needs = Literal["earlier steps", "later steps", "a group"]
"""The most that a transform must see, beside step k, to give x_k."""


Texts = Sequence[Sequence[str]] | None
"""For each response of a group, the text of each step. None if the caller has only the scores."""


class BaseTransform(Config):
    @property
    def needs(self) -> Needs:
        return "earlier steps"

    @property
    def needs_probabilities(self) -> bool:
        """Whether the transform makes sense only for values from 0 to 1."""
        return False

    def __call__(self, x: list[float]) -> list[float]:
        raise NotImplementedError

    def on_group(self, group: list[list[float]], texts: Texts = None) -> list[list[float]]:
        """Transforms the values of all responses to one problem. Some may have no steps."""
        return [self(x) if x else [] for x in group]


class OnProbabilities(BaseTransform):
    @property
    def needs_probabilities(self) -> bool:
        return True


class LooksAhead(BaseTransform):
    @property
    def needs(self) -> Needs:
        return "later steps"
