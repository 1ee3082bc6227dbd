"""The transforms that are a line or two of arithmetic each."""

import math
from collections.abc import Sequence
from itertools import chain, pairwise
from statistics import fmean
from typing import TYPE_CHECKING, ClassVar, Literal

from pydantic import PositiveFloat, ValidationError, ValidatorFunctionWrapHandler, field_validator

from mshep_rl.errors import ConfigError
from mshep_rl.shaping.pooling import solution_score
from mshep_rl.shaping.transforms.base import LooksAhead, Needs, OnProbabilities, Response, Transform

if TYPE_CHECKING:
    from mshep_rl.shaping.settings import Shaping


class Center(OnProbabilities):
    """The value becomes 2x − 1."""

    def __call__(self, x: list[float]) -> list[float]:
        return [2 * value - 1 for value in x]


class Log(OnProbabilities):
    """The value becomes ln max(x, 1e-6)."""

    def __call__(self, x: list[float]) -> list[float]:
        return [math.log(max(value, 1e-6)) for value in x]

    def warnings(self, shaping: "Shaping") -> list[str]:
        earlier = shaping.step.transforms[: shaping.step.transforms.index(self)]
        if all(transform.stays_positive for transform in earlier):
            return []
        return ["log follows a transform whose values can be 0 or less, and makes all of those −13.8."]


class Threshold(Transform):
    """The value becomes +1 if x ≥ at, else −1."""

    at: float = 0.5

    def __call__(self, x: list[float]) -> list[float]:
        return [1.0 if value >= self.at else -1.0 for value in x]


class Clip(Transform):
    """The value becomes min(x − at, 0). A bad step costs and no step earns, so adding steps gains nothing."""

    at: float | Literal["group_mean"] = 0.5

    @field_validator("at", mode="wrap")
    @classmethod
    def _one_message(cls, at: object, validate: ValidatorFunctionWrapHandler) -> object:
        """Replaces the error that pydantic would give for each of the two types."""
        try:
            return validate(at)
        except ValidationError:
            raise ValueError("must be a number, or group_mean") from None

    @property
    def needs(self) -> Needs:
        return "a group" if self.at == "group_mean" else "earlier steps"

    def on_group(self, group: list[list[float]], responses: Sequence[Response]) -> list[list[float]]:
        at = self.at
        if at == "group_mean":  # It is over all steps of all responses, so a longer response weighs more.
            if len(group) < 2:
                raise ConfigError("clip at group_mean needs a group: at least two responses to the same problem")
            at = fmean(list(chain(*group)) or [0])
        return [[min(value - at, 0.0) for value in x] for x in group]

    def warnings(self, shaping: "Shaping") -> list[str]:
        if shaping.baseline == "pooled" and shaping.step.transforms[-1] is self:
            return [
                "group_norm z-scores clip's zeros into positive rewards, so extra steps earn a reward again: "
                "try the baseline total."
            ]
        return []


class Delta(LooksAhead):
    """The value becomes x_k − x_{k+1}, but x_k for k = K−1 and 0 for k = K. The return from step k < K is then x_k."""

    def __call__(self, x: list[float]) -> list[float]:
        return [value - after for value, after in pairwise([*x[:-1], 0.0])] + [0.0]


class Progress(Transform):
    """The value becomes x_k − x_{k−1}, with x_0 = start."""

    start: float = 0.0

    def __call__(self, x: list[float]) -> list[float]:
        return [after - before for before, after in pairwise([self.start, *x])]


class Refund(LooksAhead):
    """The last step's value becomes minus the sum of the others.

    Every response's step rewards then add up to 0, whatever fools the PRM, and only the terminal reward ranks
    responses. This is potential-based shaping: below λ = 1, it moves credit to the steps that the PRM points at.
    """

    def __call__(self, x: list[float]) -> list[float]:
        return [*x[:-1], -math.fsum(x[:-1])]

    def warnings(self, shaping: "Shaping") -> list[str]:
        if shaping.step.transforms[-1] is self and shaping.advantage.gamma == shaping.advantage.lambda_ == 1:
            return ["refund gives no step any credit without discounting: it needs gae with advantage.lambda below 1."]
        return []


class MinForm(LooksAhead):
    """The value becomes softmax(−x / temperature)_k · x_k, so about the lowest value falls on its own step."""

    temperature: PositiveFloat = 0.1

    stays_positive: ClassVar[bool] = True

    def __call__(self, x: list[float]) -> list[float]:
        lowest = min(x)
        weights = [math.exp((lowest - value) / self.temperature) for value in x]
        total = sum(weights)
        return [weight / total * value for weight, value in zip(weights, x, strict=True)]


class Mean(LooksAhead):
    """The value becomes x / K."""

    stays_positive: ClassVar[bool] = True

    def __call__(self, x: list[float]) -> list[float]:
        return [value / len(x) for value in x]


class Pool(LooksAhead):
    """The last step gets one value for the whole response, and the others get 0."""

    by: Literal["min", "last", "product"] = "min"

    @property
    def needs_probabilities(self) -> bool:
        return self.by == "product"

    def __call__(self, x: list[float]) -> list[float]:
        return [0.0] * (len(x) - 1) + [solution_score(x, self.by)]
