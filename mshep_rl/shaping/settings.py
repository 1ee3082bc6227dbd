"""A shaping config: what each token is paid."""

from typing import Literal

from pydantic import Field, NonNegativeFloat

from mshep_rl import config
from mshep_rl.shaping.transforms import Transform


class Step(config.Config):
    weight: float = 1.0
    transforms: tuple[Transform, ...] = ()


class Terminal(config.Config):
    outcome_weight: float = 0.0
    orm_weight: float = 0.0
    no_answer: float = 0.0
    """Added if the response was cut off or states no answer."""


class Kl(config.Config):
    """None leaves a value to OpenRLHF's flag, or else to its default in `mshep_rl.ppo.flags`."""

    coef: NonNegativeFloat | None = None
    placement: Literal["reward"] = "reward"
    estimator: Literal["k1", "k2", "k3"] | None = None


class Advantage(config.Config):
    estimator: Literal["gae", "reinforce"] | None = None
    gamma: float | None = Field(None, ge=0, le=1)
    lambda_: float | None = Field(None, ge=0, le=1, alias="lambda")
    clock: Literal["token"] = "token"


class Shaping(config.Config):
    step: Step = Step(weight=0.0)
    terminal: Terminal = Terminal()
    kl: Kl = Kl()
    advantage: Advantage = Advantage()

    @property
    def needs_prm(self) -> bool:
        return self.step.weight != 0

    @property
    def needs_orm(self) -> bool:
        return self.terminal.orm_weight != 0

    @property
    def pays_nothing(self) -> bool:
        return not self.needs_prm and self.terminal == Terminal()


def load_shaping(name: str) -> Shaping:
    return config.load(Shaping, name, "recipes/shaping")
