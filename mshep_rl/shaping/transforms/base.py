"""A transform maps one response's step values x_1..x_K, with K >= 1, to new ones.

The first transform of a config gets the step scores, and the last one's values, times `step.weight`, are the rewards.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Literal

from mshep_rl.config import Config

if TYPE_CHECKING:
    from mshep_rl.shaping.settings import Shaping

Needs = Literal["earlier steps", "later steps", "a group"]
"""The most that a transform must see, beside step k, to give x_k."""


@dataclass(frozen=True)
class Response:
    """What a transform may know of a response, beside its step values."""

    steps: Sequence[str]
    """The text of each step."""
    lengths: Sequence[int]
    """The length of each step: in tokens where those are known, and else in characters."""
    correct: bool
    """Whether its answer is right."""
    headroom: float
    """The step value that, times `step.weight`, is worth as much as a right answer."""


class Transform(Config):
    """The base of all transforms. A subclass's fields are its settings, and most define only `__call__`."""

    type: str
    """Its name in a config."""

    stays_positive: ClassVar[bool] = False
    """Whether positive values stay positive, so that `log` may follow it."""
    gives_credit: ClassVar[bool] = False
    """Whether it defines `credit`. It then needs the outcome, and its values add up to 0."""

    @property
    def needs(self) -> Needs:
        """What it must see. Gymnasium can reward a step at once only if that is no more than the earlier steps."""
        return "earlier steps"

    @property
    def needs_probabilities(self) -> bool:
        """Whether it makes sense only for values from 0 to 1."""
        return False

    def __call__(self, x: list[float]) -> list[float]:
        """Returns a new value for each step of one response."""
        raise NotImplementedError

    def on_group(self, group: list[list[float]], responses: Sequence[Response]) -> list[list[float]]:
        """Transforms the values of all responses to one problem, some of which may have no steps.

        A transform that needs more than one response's values defines this in place of `__call__`.
        """
        return [self(x) if x else [] for x in group]

    def credit(self, x: list[float], response: Response) -> list[float] | None:
        """Returns what PPO adds to each step's advantage. None leaves the advantages to the estimator."""
        return None

    def warnings(self, shaping: "Shaping") -> list[str]:
        """Returns the likely mistakes in how a resolved config uses it."""
        return []


class OnProbabilities(Transform):
    """A transform of values from 0 to 1."""

    @property
    def needs_probabilities(self) -> bool:
        return True


class LooksAhead(Transform):
    """A transform whose value for a step depends on later steps."""

    @property
    def needs(self) -> Needs:
        return "later steps"
