"""A shaping config says which rewards a response gets, and how they become advantages."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal, get_args

from pydantic import Field, NonNegativeFloat, PositiveFloat, field_validator, model_validator

from mshep_rl import config
from mshep_rl.config import user_code
from mshep_rl.errors import ConfigError
from mshep_rl.shaping.transforms import TRANSFORMS, USERS_OWN, AnyTransform, UserTransform, type_of
from mshep_rl.shaping.transforms.base import Needs

Estimator = Literal["gae", "reinforce", "group_norm", "rloo", "reinforce_baseline", "dr_grpo", "flash_reinforce"]
Clock = Literal["token", "step"]
Whiten = Literal["full", "center", "none"]
Baseline = Literal["total", "by_step", "pooled"]
GROUP_ESTIMATORS = ("rloo", "reinforce_baseline", "dr_grpo", "group_norm")
"""The estimators that take their baseline from the other responses to the same prompt."""
ScoreKind = Literal["probabilities", "log_ratios", "advantages"]
_GIVES: dict[ScoreKind, tuple[str, str]] = {
    "probabilities": ("an ordinary PRM gives probabilities", "default"),
    "log_ratios": ("an implicit PRM gives log-ratios", "implicit"),
    "advantages": ("Monte-Carlo values are advantages", "monte-carlo"),
}
"""For each kind of step score: what gives it, and the shipped config that suits it."""


class Step(config.Config):
    """The settings of the reward at the end of each step."""

    weight: float = 1.0
    """The factor on every step reward. With no `step` block it is 0."""
    transforms: tuple[AnyTransform, ...] = ()
    """What turns step scores into rewards, in order."""
    scores: ScoreKind | None = None
    """The kind of step score that the config is meant for. A scorer of another kind is refused."""

    @field_validator("transforms", mode="before")
    @classmethod
    def _known_types(cls, transforms: object) -> object:
        """Refuses a transform of no known type. pydantic's own messages would speak of tuples and tags."""
        if not isinstance(transforms, list | tuple):
            raise ValueError("must be a list, as in [{type: clip, at: 0.5}]")
        for transform in transforms:
            name = type_of(transform)
            if name is None:
                raise ValueError(f"each needs a `type`, as in {{type: clip}}, and {transform!r} has none")
            if name != USERS_OWN and name not in TRANSFORMS:
                raise ValueError(
                    f"unknown type {name}{config.suggest(name, TRANSFORMS)}: "
                    f"use {', '.join(TRANSFORMS)}, or module:function for one of your own"
                )
        return transforms

    def needing(self, what: Needs) -> list[str]:
        """Returns the names of the transforms in effect that need `what`."""
        return [transform.type for transform in self.transforms if self.weight and transform.needs == what]


class Turns(config.Config):
    """The settings of the rewards that an agent's environment pays. No transform changes them."""

    weight: PositiveFloat = 1.0
    """The factor on every turn's reward."""
    summed: bool = False
    """Pay their sum on the episode's last action token, as OpenRLHF does, and nothing at each turn."""


class Terminal(config.Config):
    """The settings of the reward on a response's last token."""

    outcome_weight: float = 0.0
    """The reward for a right answer, or for an episode that succeeds."""
    orm_weight: float = 0.0
    """The factor on the ORM's score."""
    no_answer: float = 0.0
    """Added if the response was cut off or states no answer."""


class Kl(config.Config):
    """The settings of the KL penalty. None leaves a value to OpenRLHF's flag, or else to its default in `resolve`."""

    coef: NonNegativeFloat | None = None
    """The KL coefficient. None is OpenRLHF's flag, or else the paper's 0.04."""
    placement: Literal["reward", "loss", "none"] | None = None
    """Where the KL term goes. None is OpenRLHF's flag, or else `reward`."""
    estimator: Literal["k1", "k2", "k3"] | None = None
    """How KL is estimated. None is OpenRLHF's flag, or else `k1` in the reward and `k3` in the loss."""


class Advantage(config.Config):
    """The settings of the advantages. None leaves a value to OpenRLHF's flag, or else to its default in `resolve`."""

    estimator: str | None = None
    """One of OpenRLHF's estimators, or the `module:name` of your `estimate(batch)`. None is the flag, or `gae`."""
    gamma: float | None = Field(None, ge=0, le=1)
    """The discount. None is OpenRLHF's flag, or else 1."""
    lambda_: float | None = Field(None, ge=0, le=1, alias="lambda")
    """GAE's λ. None is OpenRLHF's flag, or else 1."""
    clock: Clock | None = None
    """Whether γ and λ apply at each token, or at each step. None is `token`."""
    whiten: Whiten | None = None
    """How a batch's advantages are normalised. None does what OpenRLHF does for the estimator."""
    baseline: Baseline | None = None
    """What a group's estimator subtracts from step rewards. None is `total`. `blame` needs none."""

    @field_validator("estimator", mode="before")
    @classmethod
    def _the_estimator_exists(cls, estimator: object) -> object:
        name = user_code.name_of(estimator)
        known = get_args(Estimator)
        if user_code.is_function_name(name):
            user_code.check_call(name, "batch")
        elif name is not None and name not in known:
            raise ValueError(
                f"unknown name {name}{config.suggest(str(name), known)}: use {', '.join(known)} or module:name"
            )
        return name

    @property
    def user_estimator(self) -> str | None:
        return self.estimator if user_code.is_function_name(self.estimator) else None


class Shaping(config.Config):
    """A whole shaping config, as the files in `recipes/shaping/` hold it."""

    step: Step = Step(weight=0.0)
    """The reward at the end of each step."""
    turns: Turns | None = Field(None, exclude_if=lambda turns: turns is None)
    """The environment's rewards for an agent's turns. None leaves them unpaid."""
    terminal: Terminal = Terminal()
    """The reward on a response's last token."""
    kl: Kl = Kl()
    """The penalty for moving away from the starting model."""
    advantage: Advantage = Advantage()
    """How rewards become advantages."""

    @model_validator(mode="after")
    def _the_estimator_sees_step_rewards(self) -> "Shaping":
        estimator = self.advantage.estimator
        if self.steps_change_the_total and estimator == "flash_reinforce":
            raise ValueError(
                "the baseline of the estimator flash_reinforce would ignore step rewards: "
                "use blame, or reinforce with advantage.whiten=center, which also subtracts a mean over the batch"
            )
        if self.advantage.baseline == "pooled" and estimator in GROUP_ESTIMATORS and estimator != "group_norm":
            raise ValueError(f"advantage.baseline=pooled is a z-score, so it needs group_norm, not {estimator}")
        return self

    @model_validator(mode="after")
    def _nothing_is_paid_twice(self) -> "Shaping":
        if self.turns and self.terminal.outcome_weight:
            raise ValueError(
                "an episode's outcome comes from its last turn's reward, so turns and terminal.outcome_weight "
                "would pay it twice: keep one"
            )
        return self

    @model_validator(mode="after")
    def _credit_has_an_outcome_to_share_out(self) -> "Shaping":
        for place, transform in enumerate(self.step.transforms, 1):
            if not (self.needs_prm and transform.gives_credit):
                continue
            if place < len(self.step.transforms):
                raise ValueError(f"{transform.type} must be the last transform, or its rewards would not add up to 0")
            if self.step.weight < 0:
                raise ValueError(f"{transform.type} needs a positive step.weight, or it would reward the worst steps")
            if self.for_a_right_answer <= 0:
                raise ValueError(
                    f"{transform.type} only shares out a response's outcome, so it needs terminal.outcome_weight. "
                    "For step rewards alone, use the transform clip"
                )
        return self

    def check_scores(self, kind: ScoreKind | None) -> None:
        """Refuses step scores of a kind that the config is not meant for. None stands for a kind that is not known."""
        wanted = self.step.scores
        # A cut at 0.5 would penalise nearly any log-ratio.
        if any(each.needs_probabilities or getattr(each, "at", None) == 0.5 for each in self.step.transforms):
            wanted = wanted or "probabilities"
        if self.needs_prm and kind and wanted and kind != wanted:
            source, suitable = _GIVES[kind]
            raise ConfigError(f"{source}, not {wanted.replace('_', '-')}: use the shaping config {suitable}")

    @property
    def needs_outcome(self) -> bool:
        """Whether a reward depends on the answer being right."""
        return bool(self.terminal.outcome_weight) or self.gives_credit

    @property
    def for_a_right_answer(self) -> float:
        """The most that a right answer earns over a wrong one. An environment is taken to pay 1 for it."""
        return self.terminal.outcome_weight + self.terminal.orm_weight + (self.turns.weight if self.turns else 0.0)

    @property
    def gives_credit(self) -> bool:
        """Whether the PRM's rewards only carry credit between a response's steps, and add nothing to its total."""
        return self.needs_prm and any(transform.gives_credit for transform in self.step.transforms)

    @property
    def pays_each_turn(self) -> bool:
        return self.turns is not None and not self.turns.summed

    @property
    def steps_change_the_total(self) -> bool:
        """Whether any step rewards, the PRM's or the environment's, count towards a response's total."""
        return self.pays_each_turn or (self.needs_prm and not self.gives_credit)

    @property
    def baseline(self) -> Baseline | None:
        """The baseline in effect. While the total is the terminal reward, OpenRLHF's own is enough."""
        if not self.steps_change_the_total or self.advantage.estimator not in GROUP_ESTIMATORS:
            return None
        return self.advantage.baseline or "total"

    @property
    def needs_prm(self) -> bool:
        return self.step.weight != 0

    @property
    def needs_orm(self) -> bool:
        return self.terminal.orm_weight != 0

    @property
    def reward_models(self) -> list[Literal["prm", "orm"]]:
        """The kinds of scorer that its rewards come from."""
        kinds: list[Literal["prm", "orm"]] = []
        if self.needs_prm:
            kinds.append("prm")
        if self.needs_orm:
            kinds.append("orm")
        return kinds

    @property
    def functions(self) -> list[str]:
        """The names of the user's transforms and estimator."""
        names = [transform.type for transform in self.step.transforms if isinstance(transform, UserTransform)]
        if self.advantage.user_estimator:
            names.append(self.advantage.user_estimator)
        return names

    @property
    def identity(self) -> config.RawConfig:
        return self.identity_under(self.advantage.estimator)

    def identity_under(self, estimator: str | None) -> config.RawConfig:
        """Returns the values that shape a reward under this estimator, with the default baseline of `group_norm`."""
        identity = self.model_dump(by_alias=True, exclude={"step": {"scores"}})
        if estimator == "group_norm" and self.steps_change_the_total and not self.advantage.baseline:
            identity["advantage"]["baseline"] = "total"
        return identity

    def as_written(self) -> config.RawConfig:
        """Returns only the keys that were given, so that a saved copy still tells them from defaults."""
        return self.model_dump(mode="json", by_alias=True, exclude_unset=True)

    @property
    def arm(self) -> str:
        """The name of PPO under this config, in messages and results."""
        if self.needs_prm:
            return "Step-PPO"
        if self.turns:
            return "Turn-PPO" if self.pays_each_turn else "Summed-reward PPO"
        return "ORM-PPO" if self.needs_orm else "Outcome-only PPO"

    @property
    def gives_no_reward(self) -> bool:
        return not (self.needs_prm or self.turns) and self.terminal == Terminal()


def load_shaping(name: str | Path | Mapping[str, object] | Shaping) -> Shaping:
    """Returns a shaping config.

    Args:
        name: A name in `recipes/shaping/`, a YAML file, or the keys themselves.

    >>> load_shaping("outcome").terminal.outcome_weight
    1.0
    """
    return config.load(Shaping, name, "recipes/shaping")
