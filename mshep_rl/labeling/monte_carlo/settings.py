"""The keys of the method `monte_carlo`."""

from typing import Annotated, Literal

from pydantic import Field, model_validator

from mshep_rl.config import MAX_SAMPLES, Config, RawConfig, SampleCount
from mshep_rl.labeling.interface import CommonSettings

StrategyName = Literal["paper", "exact", "fast", "adaptive"]

_SEARCHING = ("fast", "adaptive")
"""The strategies that search for a solution's first bad step, and take a right solution for good."""


class AdaptiveSettings(Config):
    """The keys of the strategy `adaptive`."""

    error_rate: float = Field(0.2, gt=0, lt=1)
    """A prefix is called bad after so many misses that a good one would have had them with at most this chance."""
    skip_unsolved: bool = True
    """Leave out a problem that N tries have not solved. Its solutions count, and the completer makes the rest."""
    draws: Annotated[int, Field(ge=0, le=MAX_SAMPLES)] = 0
    """Completions of the bare problem that give its solve rate. With 0, the solutions at hand give it."""
    keep_rollouts: Annotated[int, Field(ge=0, le=MAX_SAMPLES)] = 4
    """Up to so many of a problem's completions become further labelled solutions, as in OmegaPRM."""
    guided: bool = False
    """Probe first at the step that the solution's own `step_scores` put lowest, if that is under 0.5."""


class MonteCarloSettings(CommonSettings):
    """The keys that say which completions are drawn."""

    n: SampleCount = 8
    """The most completions of each prefix. This is the paper's N."""
    strategy: StrategyName = "adaptive"
    """Which prefixes are completed, and how often. Only `paper` gives soft labels."""
    share: bool | None = None
    """Whether a problem's solutions pool what is known of equal prefixes. None is yes for `fast` and `adaptive`."""
    check_share: Annotated[float, Field(ge=0, le=1)] = 0.0
    """Under `fast` and `adaptive`: the share of the right solutions whose steps are tested, as `exact` would."""
    adaptive: AdaptiveSettings = AdaptiveSettings()
    """The settings of the strategy `adaptive`."""

    @model_validator(mode="after")
    def _check_share_needs_a_search(self) -> "MonteCarloSettings":
        if self.check_share and self.strategy not in _SEARCHING:
            raise ValueError(f"check_share is for fast and adaptive: strategy={self.strategy} tests every solution")
        return self

    @property
    def shares_prefixes(self) -> bool:
        """Whether solutions pool their equal prefixes. Under `paper` they never do."""
        if self.share is None:
            return self.strategy in _SEARCHING
        return self.share and self.strategy != "paper"

    @property
    def idle_keys(self) -> set[str]:
        """Spares the keys that the shipped recipes set, so that changing only `method` in one gives no warning."""
        idle = super().idle_keys - {"n", "strategy", "share"}
        if self.strategy != "adaptive":
            idle.add("adaptive")
        return idle

    @property
    def identity(self) -> RawConfig:
        """Lists this method's keys under every method, because saved work does, and some of it only as a hash."""
        identity = super().identity | self.model_dump(include={"n", "strategy", "share", "check_share", "adaptive"})
        if self.share is None:
            identity["share"] = self.strategy != "exact"
        if self.strategy != "adaptive":
            del identity["adaptive"]
        return identity
