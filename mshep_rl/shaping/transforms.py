"""Each transform maps one response's step values x_1..x_K, with K >= 1, to new ones."""

import math
from itertools import pairwise
from typing import Annotated, Literal

from pydantic import Field

from mshep_rl.config import Config


class Center(Config):
    """2x − 1."""

    type: Literal["center"]

    def __call__(self, x: list[float]) -> list[float]:
        return [2 * value - 1 for value in x]


class Log(Config):
    """ln max(x, 1e-6)."""

    type: Literal["log"]

    def __call__(self, x: list[float]) -> list[float]:
        return [math.log(max(value, 1e-6)) for value in x]


class Threshold(Config):
    """+1 if x ≥ at, else −1."""

    type: Literal["threshold"]
    at: float = 0.5

    def __call__(self, x: list[float]) -> list[float]:
        return [1.0 if value >= self.at else -1.0 for value in x]


class Clip(Config):
    """min(x − at, 0): a bad step costs, and no step pays, so adding steps earns nothing."""

    type: Literal["clip"]
    at: float = 0.5

    def __call__(self, x: list[float]) -> list[float]:
        return [min(value - self.at, 0.0) for value in x]


class Progress(Config):
    """x_k − x_{k−1}, with x_0 = start."""

    type: Literal["progress"]
    start: float = 0.0

    def __call__(self, x: list[float]) -> list[float]:
        return [after - before for before, after in pairwise([self.start, *x])]


class Mean(Config):
    """x / K."""

    type: Literal["mean"]

    def __call__(self, x: list[float]) -> list[float]:
        return [value / len(x) for value in x]


Transform = Annotated[Center | Log | Threshold | Clip | Progress | Mean, Field(discriminator="type")]
