"""Scores from other people's reward models, which are often raw logits."""

import logging
import math
from typing import Literal

from mshep_rl.records import Solution

logger = logging.getLogger(__name__)

_LARGEST = 30
"""Not far past this a sigmoid rounds to 1, and different scores would tie."""


def as_probabilities(rows: list[Solution], field: Literal["score", "step_scores"]) -> list[Solution]:
    """A vote adds scores up, so with a negative one a further candidate would count against its own answer.

    Scores that are never negative are weights already, whatever their scale, and stay as they are.
    """
    values = [getattr(row, field) for row in rows]
    scores = [score for value in values if value is not None for score in ([value] if field == "score" else value)]
    if min(scores, default=0) >= 0:
        return rows
    scale = max(1, max(map(abs, scores)) / _LARGEST)
    logger.info(
        "`%s` has negative values, so it is taken for logits: pooling and votes use sigmoid(%s).",
        field,
        "score" if scale == 1 else f"score / {scale:.3g}",
    )

    def sigmoid(score: float) -> float:
        return 1 / (1 + math.exp(-score / scale))

    return [
        row
        if value is None
        else row.model_copy(update={field: sigmoid(value) if field == "score" else list(map(sigmoid, value))})
        for row, value in zip(rows, values, strict=True)
    ]
