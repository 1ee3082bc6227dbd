"""The short transforms, a user's own, and the list of all that a config may name."""

import math
from collections.abc import Sequence
from itertools import chain, pairwise
from statistics import fmean
from typing import Annotated, Any, Literal, get_args

from pydantic import (
    ConfigDict,
    Discriminator,
    PositiveFloat,
    Tag,
    ValidationError,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)

from mshep_rl.config import user_code
from mshep_rl.errors import ConfigError
from mshep_rl.runtime import time_limit
from mshep_rl.shaping.blame import Blame
from mshep_rl.shaping.pav import Pav
from mshep_rl.shaping.pooling import solution_score
from mshep_rl.shaping.transform import BaseTransform, LooksAhead, Needs, OnProbabilities, Response


class Center(OnProbabilities):
    """2x − 1."""

    type: Literal["center"]

    def __call__(self, x: list[float]) -> list[float]:
        return [2 * value - 1 for value in x]


class Log(OnProbabilities):
    """ln max(x, 1e-6)."""

    type: Literal["log"]

    def __call__(self, x: list[float]) -> list[float]:
        return [math.log(max(value, 1e-6)) for value in x]


class Threshold(BaseTransform):
    """+1 if x ≥ at, else −1."""

    type: Literal["threshold"]
    at: float = 0.5

    def __call__(self, x: list[float]) -> list[float]:
        return [1.0 if value >= self.at else -1.0 for value in x]


class Clip(BaseTransform):
    """min(x − at, 0): a bad step costs, and no step pays, so adding steps earns nothing."""

    type: Literal["clip"]
    at: float | Literal["group_mean"] = 0.5

    @field_validator("at", mode="wrap")
    @classmethod
    def _one_message(cls, at: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        try:
            return validate(at)
        except ValidationError:
            raise ValueError("must be a number, or group_mean") from None

    @property
    def needs(self) -> Needs:
        return "a group" if self.at == "group_mean" else "earlier steps"

    def __call__(self, x: list[float]) -> list[float]:
        return self.on_group([x], ())[0]

    def on_group(self, group: list[list[float]], responses: Sequence[Response]) -> list[list[float]]:
        at = group_mean(group) if self.at == "group_mean" else self.at
        return [[min(value - at, 0.0) for value in x] for x in group]


def group_mean(group: list[list[float]]) -> float:
    """Over all steps of all responses, so a longer response weighs more."""
    if len(group) < 2:
        raise ConfigError("clip at group_mean needs a group: at least two responses to the same problem")
    return fmean(chain(*group)) if any(group) else math.nan  # With no step to clip, it is never used.


class Delta(LooksAhead):
    """x_k − x_{k+1} for k < K−1; x_k for k = K−1; 0 for k = K. So the return from step k < K is x_k."""

    type: Literal["delta"]

    def __call__(self, x: list[float]) -> list[float]:
        return [value - after for value, after in pairwise([*x[:-1], 0.0])] + [0.0]


class Progress(BaseTransform):
    """x_k − x_{k−1}, with x_0 = start."""

    type: Literal["progress"]
    start: float = 0.0

    def __call__(self, x: list[float]) -> list[float]:
        return [after - before for before, after in pairwise([self.start, *x])]


class Refund(LooksAhead):
    """x_k for k < K, and minus their sum for k = K.

    Every response's step rewards then add up to 0, whatever fools the PRM, and only the terminal reward ranks
    responses. This is potential-based shaping: below λ = 1, it moves credit to the steps that the PRM points at.
    """

    type: Literal["refund"]

    def __call__(self, x: list[float]) -> list[float]:
        return [*x[:-1], -math.fsum(x[:-1])]


class MinForm(LooksAhead):
    """softmax(−x / temperature)_k · x_k: the rewards add up to about the lowest value, and fall on its step."""

    type: Literal["min_form"]
    temperature: PositiveFloat = 0.1

    def __call__(self, x: list[float]) -> list[float]:
        lowest = min(x)
        weights = [math.exp((lowest - value) / self.temperature) for value in x]
        total = sum(weights)
        return [weight / total * value for weight, value in zip(weights, x, strict=True)]


class Mean(LooksAhead):
    """x / K."""

    type: Literal["mean"]

    def __call__(self, x: list[float]) -> list[float]:
        return [value / len(x) for value in x]


class PoolSteps(LooksAhead):
    """One value for the whole response, on its last step."""

    type: Literal["pool"]
    by: Literal["min", "last", "product"] = "min"

    @property
    def needs_probabilities(self) -> bool:
        return self.by == "product"

    def __call__(self, x: list[float]) -> list[float]:
        return [0.0] * (len(x) - 1) + [solution_score(x, self.by)]


class UserTransform(BaseTransform):
    """`{type: "module:function", key: value}` is `function(x, key=value)`.

    A function with a parameter `steps` also gets the text of each step.
    """

    model_config = ConfigDict(extra="allow")

    type: str

    @model_validator(mode="after")
    def _takes_its_arguments(self) -> "UserTransform":
        keywords = [*(self.model_extra or {}), *(["steps"] if self._reads_text else [])]
        user_code.check_call(self.type, "values", keywords=keywords)
        return self

    @property
    def needs(self) -> Needs:
        return "earlier steps" if getattr(user_code.find(self.type), "causal", False) else "later steps"

    @property
    def needs_probabilities(self) -> bool:
        return bool(getattr(user_code.find(self.type), "needs_probabilities", False))

    @property
    def _reads_text(self) -> bool:
        return user_code.has_parameter(user_code.find(self.type), "steps") and "steps" not in (self.model_extra or {})

    def __call__(self, x: list[float], steps: Sequence[str] | None = None) -> list[float]:
        function, options = user_code.find(self.type), dict(self.model_extra or {})
        if self._reads_text:
            if steps is None:
                raise ConfigError(f"{self.type} reads the text of the steps, but only their scores were given")
            options["steps"] = list(steps)
        with user_code.blame(self.type, f"the step values {x}"):
            return user_code.one_number_a_step(time_limit.call(self.type, function, list(x), **options), len(x))

    def on_group(self, group: list[list[float]], responses: Sequence[Response]) -> list[list[float]]:
        return [self(x, response.steps) if x else [] for x, response in zip(group, responses, strict=True)]


def _tag(transform: Any) -> str | None:
    name = transform.get("type") if isinstance(transform, dict) else getattr(transform, "type", None)
    return None if not isinstance(name, str) else "function" if {":", "."} & set(name) else name


Transform = Annotated[
    Annotated[Blame, Tag("blame")]
    | Annotated[Center, Tag("center")]
    | Annotated[Log, Tag("log")]
    | Annotated[Threshold, Tag("threshold")]
    | Annotated[Clip, Tag("clip")]
    | Annotated[Delta, Tag("delta")]
    | Annotated[Progress, Tag("progress")]
    | Annotated[Refund, Tag("refund")]
    | Annotated[Pav, Tag("pav")]
    | Annotated[MinForm, Tag("min_form")]
    | Annotated[Mean, Tag("mean")]
    | Annotated[PoolSteps, Tag("pool")]
    | Annotated[UserTransform, Tag("function")],
    Discriminator(_tag),
]
BUILT_IN = [get_args(member)[1].tag for member in get_args(get_args(Transform)[0])[:-1]]
