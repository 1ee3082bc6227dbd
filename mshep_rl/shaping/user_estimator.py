"""A user's advantage estimator: `estimate(batch) -> advantages`, named in `advantage.estimator`."""

from dataclasses import dataclass

import numpy as np

from mshep_rl.config import user_code
from mshep_rl.runtime import time_limit
from mshep_rl.shaping.advantages import Array, Mask, Rate


@dataclass(frozen=True)
class RolloutBatch:
    """One iteration's responses. Each array is (B, T): a row is a response from its first token, padded with 0."""

    rewards: Array
    """Each token's reward: its step's, the terminal one and the KL term."""
    mask: Mask
    """Whether a place holds a token."""
    step_ends: list[list[int]]
    """For each response, the token on which each step ends."""
    group_size: int
    """So many rows in a row are responses to the same prompt."""
    gamma: Rate
    lambda_: Rate
    """Each rate is a number, or on the step clock an array of one for each token."""
    values: Array | None = None
    """The critic's values. There is a critic only if the function has `needs_values = True`."""


def needs_values(name: str) -> bool:
    return bool(getattr(user_code.find(name), "needs_values", False))


def estimate(name: str, batch: RolloutBatch) -> Array:
    """Returns the function's advantages, with 0 in the padding."""
    function, mask = user_code.find(name), batch.mask.copy()
    with user_code.blame(name, f"a batch of {len(mask)} responses"):
        advantages = np.asarray(time_limit.call(name, function, batch), np.float32)
        if advantages.shape != mask.shape:
            raise ValueError(f"it must return an array of the shape {mask.shape}, not {advantages.shape}")
        if broken := np.flatnonzero((~np.isfinite(advantages) & mask).any(axis=1)).tolist():
            raise ValueError(f"it returned NaN or infinity in row {broken[0]}")
    return np.where(mask, advantages, np.float32(0))
