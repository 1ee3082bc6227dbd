"""A user's function as a transform."""

from collections.abc import Sequence
from typing import ClassVar

from pydantic import ConfigDict, model_validator

from mshep_rl.config import user_code
from mshep_rl.runtime import time_limit
from mshep_rl.shaping.transforms.base import Needs, Response, Transform


class UserTransform(Transform):
    """The keys `{type: "module:function", key: value}` stand for `function(x, key=value)`.

    A function with a parameter `steps` also gets the text of each step.
    """

    model_config = ConfigDict(extra="allow")

    stays_positive: ClassVar[bool] = True  # That is not known, and nothing is warned of on a guess.

    @model_validator(mode="after")
    def _takes_its_arguments(self) -> "UserTransform":
        keywords = list(self.model_extra or {})
        if self._reads_text:
            keywords.append("steps")
        user_code.check_call(self.type, "values", keywords=keywords)
        return self

    @property
    def needs(self) -> Needs:
        is_causal = getattr(user_code.find(self.type), "causal", False)
        return "earlier steps" if is_causal else "later steps"

    @property
    def needs_probabilities(self) -> bool:
        return bool(getattr(user_code.find(self.type), "needs_probabilities", False))

    @property
    def _reads_text(self) -> bool:
        return user_code.has_parameter(user_code.find(self.type), "steps") and "steps" not in (self.model_extra or {})

    def __call__(self, x: list[float], steps: Sequence[str] = ()) -> list[float]:
        function = user_code.find(self.type)
        options = dict(self.model_extra or {})
        if self._reads_text:
            options["steps"] = list(steps)
        with user_code.blame(self.type, f"the step values {x}"):
            values = time_limit.call(self.type, function, list(x), **options)
            return user_code.one_number_a_step(values, len(x))

    def on_group(self, group: list[list[float]], responses: Sequence[Response]) -> list[list[float]]:
        return [self(x, response.steps) if x else [] for x, response in zip(group, responses, strict=True)]
