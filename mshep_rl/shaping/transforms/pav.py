"""Process advantage verifiers (Setlur et al., arXiv 2410.08146): a step is credited with a prover's advantage."""

from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean
from typing import Annotated, Literal

from pydantic import Field

from mshep_rl.config import SampleCount
from mshep_rl.errors import ConfigError
from mshep_rl.shaping.transforms.base import Needs, OnProbabilities, Response


class Pav(OnProbabilities):
    """The value becomes A_k − A_{k+1}, so that the return from step k is A_k alone.

    A_k = Q_k − Q_{k−1}, where Q = 1 − (1 − x)^n is the value of a prover that takes the best of n completions. So x
    should come from a PRM with soft labels.
    """

    n: SampleCount = 4
    start: Annotated[float, Field(ge=0, le=1)] | Literal["group_mean"] = 0.5
    """The bare problem's x. `group_mean` takes the mean over the group's first steps."""

    @property
    def needs(self) -> Needs:
        return "a group" if self.start == "group_mean" else "later steps"

    def on_group(self, group: list[list[float]], responses: Sequence[Response]) -> list[list[float]]:
        start = self.start
        if start == "group_mean":
            if len(group) < 2:
                raise ConfigError("pav at group_mean needs a group: at least two responses to the same problem")
            start = fmean([x[0] for x in group if x] or [0])
        return [self._rewards([start, *x]) for x in group]

    def _rewards(self, x: list[float]) -> list[float]:
        values = [1 - (1 - value) ** self.n for value in x]
        advantages = [after - before for before, after in pairwise(values)]
        return [now - later for now, later in pairwise([*advantages, 0.0])]
