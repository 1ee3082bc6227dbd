"""How labelling is done."""

from typing import Any, Literal

from pydantic import PositiveInt, field_validator

from mshep_rl import user_code
from mshep_rl.config import SampleCount, added_key, suggest
from mshep_rl.generation import Engine, Sampling
from mshep_rl.labeling.built_in import BUILT_IN

MONTE_CARLO = "monte_carlo"


class Labeling(Sampling):
    n: SampleCount = 8
    """The most completions of each prefix. This is the paper's N."""
    strategy: Literal["paper", "exact", "fast"] = "exact"
    """Which prefixes are completed, and how often. Only `paper` gives soft labels."""
    share: bool = True
    """Whether, under `exact` and `fast`, a problem's solutions pool what is known of their equal prefixes."""
    drop_unsolved: bool = False
    """Leave out the problems in which no prefix was found to lead to the gold answer."""
    method: str = added_key(MONTE_CARLO)
    """What labels the steps: `monte_carlo`, `outcome`, `oracle`, or the `module:name` of your `label(solution)`."""

    @field_validator("method", mode="before")
    @classmethod
    def _the_method_exists(cls, method: Any) -> Any:
        name, known = user_code.name_of(method), [MONTE_CARLO, *BUILT_IN]
        if user_code.is_function_name(name):
            wants_completer = user_code.has_parameter(user_code.find(name), "completer")
            user_code.check_call(name, "solution", keywords=["completer"] if wants_completer else [])
        elif name not in known:
            raise ValueError(f"unknown method {name}{suggest(str(name), known)}: use {', '.join(known)} or module:name")
        return name

    @property
    def needs_completer(self) -> bool:
        """Whether a model must be loaded to complete prefixes."""
        if user_code.is_function_name(self.method):
            return user_code.has_parameter(user_code.find(self.method), "completer")
        return self.method == MONTE_CARLO

    @property
    def gives_soft_labels(self) -> bool:
        return user_code.is_function_name(self.method) or (self.method == MONTE_CARLO and self.strategy == "paper")


class Label(Labeling):
    problems: PositiveInt | None = None
    """Label the solutions of only the first so many problems. The ORM, which needs no step labels, gets all."""
    completer: str | None = None
    """The model that completes prefixes. None is the model that sampled the solutions."""
    engine: Engine | None = None
    """An engine in place of the recipe's. Only this one may be a server."""
