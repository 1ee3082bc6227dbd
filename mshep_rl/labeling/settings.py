"""How labelling is done."""

from typing import Annotated, Any, Literal

from pydantic import Field, PositiveInt, field_validator, model_validator

from mshep_rl.config import MOST_SAMPLES, Config, SampleCount, suggest, user_code
from mshep_rl.generation import Engine, Sampling
from mshep_rl.labeling.built_in import BUILT_IN
from mshep_rl.labeling.judge import Judging

MONTE_CARLO = "monte_carlo"
METHODS = (MONTE_CARLO, *BUILT_IN, "rule", "nli", "judge", "consensus", "rest_mcts")
SEARCHING = ("fast", "adaptive")
"""The strategies that search for a solution's first bad step, and take a right solution for good."""


class Adaptive(Config):
    error_rate: float = Field(0.2, gt=0, lt=1)
    """A prefix is called bad after so many misses that a good one would have had them with at most this chance."""
    skip_unsolved: bool = True
    """Leave out a problem that N tries have not solved. Its solutions count, and the completer makes the rest."""
    draws: Annotated[int, Field(ge=0, le=MOST_SAMPLES)] = 0
    """Completions of the bare problem that give its solve rate. With 0, the solutions at hand give it."""
    keep_rollouts: Annotated[int, Field(ge=0, le=MOST_SAMPLES)] = 4
    """Up to so many of a problem's completions become further labelled solutions, as in OmegaPRM."""
    guided: bool = False
    """Probe first at the step that the solution's own `step_scores` put lowest, if that is under 0.5."""


class Labeling(Sampling):
    n: SampleCount = 8
    """The most completions of each prefix. This is the paper's N."""
    strategy: Literal["paper", "exact", "fast", "adaptive"] = "adaptive"
    """Which prefixes are completed, and how often. Only `paper` gives soft labels."""
    share: bool | None = None
    """Whether a problem's solutions pool what is known of equal prefixes. None is yes for `fast` and `adaptive`."""
    drop_unsolved: bool = False
    """Leave out the problems in which no prefix was found to lead to the gold answer."""
    method: str = MONTE_CARLO
    """What labels the steps: one of [the methods](labeling.md#methods), or the `module:name` of your own."""
    check_share: Annotated[float, Field(ge=0, le=1)] = 0.0
    """Under `fast` and `adaptive`: the share of the right solutions whose steps are tested, as `exact` would."""
    adaptive: Adaptive = Adaptive()
    """The settings of the strategy `adaptive`."""
    judge: Judging = Judging()
    """The settings of the method `judge`."""
    nli_model: str = "facebook/bart-large-mnli"
    """The model of the method `nli`."""
    consensus: tuple[str, str] = (MONTE_CARLO, "judge")
    """The two methods that must agree under the method `consensus`. The first one's labels are kept."""

    @field_validator("method", mode="before")
    @classmethod
    def _the_method_exists(cls, method: Any) -> Any:
        name = user_code.name_of(method)
        if user_code.is_function_name(name):
            user_code.check_call(name, "solution", keywords=["completer"] if _takes_a_completer(name) else [])
        elif name not in METHODS:
            known = ", ".join(METHODS)
            raise ValueError(f"unknown method {name}{suggest(str(name), METHODS)}: use {known} or module:name")
        return name

    @field_validator("consensus", mode="before")
    @classmethod
    def _two_other_methods(cls, methods: Any) -> Any:
        if not isinstance(methods, list | tuple):
            return methods
        names = [cls._the_method_exists(method) for method in methods]
        if "consensus" in names or len(set(names)) < len(names):
            raise ValueError("name two different methods, and not consensus itself")
        return names

    @model_validator(mode="after")
    def _every_key_has_an_effect(self) -> "Labeling":
        if self.check_share and self.strategy not in SEARCHING:
            raise ValueError(f"check_share is for fast and adaptive: strategy={self.strategy} tests every solution")
        return self

    @property
    def identity(self) -> dict[str, Any]:
        """The settings that the labels depend on. Those of a strategy or a judge that is not in use are left out."""
        identity = self.model_dump(exclude={"batch_size", "engine", "judge"})
        if self.share is None:
            identity["share"] = self.strategy != "exact"
        if self.strategy != "adaptive":
            del identity["adaptive"]
        if "judge" in self.methods:
            identity["judge"] = self.judge.identity
        return identity

    def shares_under(self, strategy: str) -> bool:
        """Says whether solutions pool their equal prefixes under that strategy. Under `paper` they never do."""
        if self.share is None:
            return strategy in SEARCHING
        return self.share and strategy != "paper"

    @property
    def methods(self) -> tuple[str, ...]:
        """The methods that do the work."""
        return self.consensus if self.method == "consensus" else (self.method,)

    @property
    def functions(self) -> list[str]:
        return list(filter(user_code.is_function_name, self.methods))

    @property
    def needs_completer(self) -> bool:
        """Whether a model must be loaded to complete prefixes."""
        return MONTE_CARLO in self.methods or any(map(_takes_a_completer, self.functions))

    @property
    def needs_model(self) -> bool:
        """Whether the completer must be named, to complete prefixes or to judge."""
        return self.needs_completer or ("judge" in self.methods and not self.judge.model)

    @property
    def other_models(self) -> dict[str, str]:
        """The further models that it loads, by their keys."""
        named = {"nli_model": self.nli_model} if "nli" in self.methods else {}
        if "judge" in self.methods and self.judge.model:
            named["judge.model"] = self.judge.model
        return named

    @property
    def needs_references(self) -> bool:
        return "rule" in self.methods or "nli" in self.methods

    @property
    def gives_soft_labels(self) -> bool:
        first = self.methods[0]
        return first in (*self.functions, "rest_mcts") or (first == MONTE_CARLO and self.strategy == "paper")

    @property
    def gives_counts(self) -> bool:
        return self.methods[0] == MONTE_CARLO


def _takes_a_completer(function: str) -> bool:
    return user_code.has_parameter(user_code.find(function), "completer")


class Label(Labeling):
    problems: PositiveInt | None = None
    """Label the solutions of only the first so many problems. The ORM, which needs no step labels, gets all."""
    completer: str | None = None
    """The model that completes prefixes. None is the model that sampled the solutions."""
    engine: Engine | None = None
    """An engine in place of the recipe's. Only this one may be a server."""
    references: str | None = None
    """For `rule` and `nli`: a source of worked solutions. In a recipe, None is the training problems."""
