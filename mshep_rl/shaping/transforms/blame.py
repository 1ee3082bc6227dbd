"""The default shaping: the answer decides a response's total, and the PRM only which of its steps are blamed."""

from collections.abc import Sequence
from itertools import pairwise
from typing import ClassVar

import numpy as np

from mshep_rl.shaping.transforms.base import LooksAhead, Response


class Blame(LooksAhead):
    """The value becomes G_k − G_{k+1} in a wrong response, and 0 in a right one.

    The return from step k is then the outcome plus G_k. G_k is the step's charge, min(x_k − at, 0), less the mean
    charge over the tokens. So no edit of a response can change its total, or its mean return over tokens.
    """

    at: float = 0.5

    gives_credit: ClassVar[bool] = True

    def on_group(self, group: list[list[float]], responses: Sequence[Response]) -> list[list[float]]:
        # The return from the first step is the total, so rewards can blame only the later steps.
        rewards = []
        for x, response in zip(group, responses, strict=True):
            later = self._blame(x[1:], response.lengths[1:], response)
            returns = [0.0, *later] if x else []
            rewards.append([now - following for now, following in pairwise([*returns, 0.0])])
        return rewards

    def credit(self, x: list[float], response: Response) -> list[float]:
        return self._blame(x, response.lengths, response)

    def _blame(self, x: list[float], lengths: Sequence[int], response: Response) -> list[float]:
        """Returns G for these steps. It is scaled down if a step would otherwise return more than a right answer."""
        if response.correct or not any(lengths):
            return [0.0] * len(x)
        charges = np.minimum(np.array(x) - self.at, 0.0)
        blame = charges - np.average(charges, weights=lengths)
        if blame.max() > response.headroom:
            blame *= response.headroom / blame.max()
        return [float(value) for value in blame]
