"""The paper's verifiers. None sees the gold answer. Each returns an index, or None if no candidate states an answer.

A tie goes to the candidate, or the answer, that comes first.
"""

import math
from collections.abc import Sequence

Votes = Sequence[int | None]
"""For each candidate, a number that those with equivalent answers share. None if it states no answer."""


def best_of_n(cast: Votes, scores: Sequence[float]) -> int | None:
    """The best-scored candidate among those that state an answer."""
    return _leader({index: scores[index] for index, vote in enumerate(cast) if vote is not None})


def weighted_vote(cast: Votes, weights: Sequence[float], copies: Sequence[int]) -> int | None:
    """The heaviest candidate of the answer whose weights have the largest sum. Each copy adds its weight."""
    groups: dict[int, list[int]] = {}
    for index, vote in enumerate(cast):
        if vote is not None:
            groups.setdefault(vote, []).append(index)
    totals = {
        max(own, key=weights.__getitem__): math.fsum(weights[k] * copies[k] for k in own) for own in groups.values()
    }
    return _leader(totals)


def self_consistency(cast: Votes, copies: Sequence[int]) -> int | None:
    """The majority vote."""
    return weighted_vote(cast, [1.0] * len(cast), copies)


def _leader(values: dict[int, float]) -> int | None:
    return max(values, key=values.__getitem__, default=None)
