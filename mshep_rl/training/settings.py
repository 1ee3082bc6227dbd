"""The settings of each kind of training."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from mshep_rl.config import Config
from mshep_rl.scoring.card import Encoding

Beta = Annotated[float, Field(ge=0, lt=1)]


class Training(Config):
    """AdamW, with a linear warm-up, a constant stretch and a linear decay to 0."""

    lr: PositiveFloat = 1e-6
    batch_size: PositiveInt = 16
    epochs: PositiveFloat | None = None
    steps: PositiveInt | None = None
    """Optimizer steps. With neither this nor `epochs`, training takes one epoch."""
    warmup_steps: NonNegativeInt = 0
    decay_share: float = Field(0.3, ge=0, le=1)
    betas: tuple[Beta, Beta] = (0.9, 0.98)
    weight_decay: NonNegativeFloat = 0.01

    @model_validator(mode="after")
    def _one_length(self) -> "Training":
        if self.epochs and self.steps:
            raise ValueError("epochs and steps are both set: make one of them null")
        return self


class PrmTraining(Training):
    encoding: Encoding = Encoding()
    labels: Literal["hard", "soft"] = "hard"
    until_first_bad: bool = False
    """Ours, not the paper's: drop the steps after a solution's first bad one."""


class OrmTraining(Training):
    encoding: Encoding = Encoding()
    every_step: bool = False
    """Ours, not the paper's: train on the outcome at every step's end, not only the last."""
