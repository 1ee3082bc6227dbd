"""Turns rewards into advantages: with a critic, with a group's baseline, or by a user's `estimate(batch)`.

Each array is (B, T): a row is a response from its first token, padded with 0 on the right.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, chain, islice, pairwise

import numpy as np
from numpy.typing import NDArray

from mshep_rl.config import user_code
from mshep_rl.errors import RewardError
from mshep_rl.runtime import time_limit
from mshep_rl.shaping.settings import Baseline, Clock, Whiten

Array = NDArray[np.float32]
Mask = NDArray[np.bool_]
Rate = float | Array
"""γ or λ: one for all tokens, or for each token the one that applies on leaving it."""


def on_tokens(rewards: Sequence[Sequence[float]], ends: Sequence[Sequence[int]], mask: Mask) -> Array:
    """Puts each step's reward on the token where it ends. Two steps that end in one token add up."""
    for row, row_ends in zip(rewards, ends, strict=True):
        if len(row) != len(row_ends):
            raise RewardError(f"{len(row)} step rewards for {len(row_ends)} steps")
    placed = np.zeros(mask.shape, np.float32)
    np.add.at(placed, _places(ends, mask), np.fromiter(chain(*rewards), np.float32))
    return placed


def over_steps(values: Sequence[Sequence[float]], ends: Sequence[Sequence[int]], mask: Mask) -> Array:
    """Gives every token the value of the step that it is in."""
    spread = np.zeros(mask.shape, np.float32)
    for tokens, row, row_ends in zip(spread, values, ends, strict=True):
        if len(row):
            tokens[: row_ends[-1] + 1] = np.repeat(row, np.diff([-1, *row_ends]))
    return spread


def rate(value: float, clock: Clock, ends: Sequence[Sequence[int]], mask: Mask) -> Rate:
    """Returns γ or λ on this clock. The step clock applies it on leaving a step's last token, and 1 inside a step."""
    if clock == "token" or value == 1:
        return value
    rates = np.ones(mask.shape, np.float32)
    rates[_places(ends, mask)] = value
    return rates


def discounted_returns(rewards: Array, gamma: Rate) -> Array:
    """Returns G_t = r_t + γ G_{t+1}."""
    to_go = rewards.T.copy()  # A token's column is then contiguous.
    rates = np.broadcast_to(gamma, rewards.shape).T.astype(np.float32, order="C")
    for t in reversed(range(len(to_go) - 1)):
        to_go[t] += rates[t] * to_go[t + 1]
    return to_go.T.copy()


def gae(rewards: Array, values: Array, gamma: Rate, lambda_: Rate) -> Array:
    """Returns A_t = δ_t + γλ A_{t+1}, where δ_t = r_t + γ V_{t+1} − V_t, and V is 0 past a response's end."""
    following = np.pad(values[:, 1:], ((0, 0), (0, 1)))
    return discounted_returns(np.asarray(rewards + gamma * following - values, np.float32), gamma * lambda_)


def whiten(advantages: Array, mask: Mask, mode: Whiten) -> Array:
    """Normalises over the batch's tokens: `center` subtracts their mean, and `full` also divides by their spread."""
    if mode == "none":
        return advantages
    count = np.count_nonzero(mask)
    centered: Array = (advantages - np.float32((advantages * mask).sum() / count)) * mask
    return centered if mode == "center" else centered / np.float32(max(np.square(centered).sum() / count, 1e-8) ** 0.5)


def _places(ends: Sequence[Sequence[int]], mask: Mask) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Returns the row and the column of each step's last token."""
    rows = np.repeat(np.arange(len(ends)), [len(row) for row in ends])
    columns = np.fromiter(chain(*ends), np.intp)
    if ((columns < 0) | (columns >= mask.shape[1])).any() or not mask[rows, columns].all():
        raise RewardError("a step ends outside its response")
    return rows, columns


# Without a critic, A_t = (the return from t on) − b, where the baseline b comes from the group.

Group = Sequence[Sequence[float]]
"""The step rewards of each response to one problem."""
LARGEST_Z = 10.0
"""Under `group_norm`, the most deviations that an advantage may have, or the root of the group's size if that is more.

Totals that are nearly equal have almost no deviation, though the returns from later steps may still differ from them.
"""


def with_baseline(estimator: str, baseline: Baseline, steps: Group, terminals: Sequence[float]) -> list[list[float]]:
    """Returns, for one group, new rewards whose returns are the advantages.

    There is one for each step, and the last includes the terminal reward. A response with no steps gets only that one.
    """
    if baseline == "pooled":
        (z_terminals,) = group_norm([terminals])
        return joined(group_norm(steps), z_terminals)
    to_go = [returns(row) for row in joined(steps, terminals)]
    centred = [
        [value - _baseline(estimator, to_go, own, k if baseline == "by_step" else 0) for k, value in enumerate(row)]
        for own, row in enumerate(to_go)
    ]
    scale = _scale([row[0] for row in to_go], centred) if estimator == "group_norm" else 1.0
    return [[scale * (now - later) for now, later in pairwise([*row, 0.0])] for row in centred]


def group_norm(group: Group) -> list[list[float]]:
    """Returns each reward's z-score among those of its group, with OpenRLHF's n − 1 and 1e-9. One alone scores 0."""
    pooled = np.fromiter(chain(*group), np.float64)
    scores = (pooled - pooled.mean()) / (pooled.std(ddof=1) + 1e-9) if len(pooled) > 1 else pooled * 0
    remaining = iter(scores.tolist())
    return [list(islice(remaining, len(row))) for row in group]


def joined(steps: Group, terminals: Sequence[float]) -> list[list[float]]:
    """Returns each response's step rewards, with its terminal reward added to the last."""
    return [[*row[:-1], sum(row[-1:]) + terminal] for row, terminal in zip(steps, terminals, strict=True)]


def returns(rewards: Sequence[float]) -> list[float]:
    """Returns the sum from each step on."""
    return list(accumulate(reversed(rewards)))[::-1]


def _baseline(estimator: str, to_go: Group, own: int, step: int) -> float:
    """Returns the mean return from this step on, which is 0 for a response that has ended. RLOO leaves out its own."""
    ahead = [row[step] if step < len(row) else 0.0 for row in to_go]
    if estimator == "rloo":
        del ahead[own]
    return math.fsum(ahead) / len(ahead)


def _scale(totals: Sequence[float], centred: Group) -> float:
    """Returns 1 over the sample deviation plus 1e-9, as OpenRLHF does. Equal totals teach nothing, and give 0."""
    deviation = float(np.std(totals, ddof=1))
    if deviation < 1e-9:
        return 0.0
    largest = max(abs(value) for row in centred for value in row)
    return 1 / max(deviation + 1e-9, largest / max(LARGEST_Z, math.sqrt(len(totals))))


# A user's estimator


@dataclass(frozen=True)
class RolloutBatch:
    """One iteration's responses, as a user's estimator is given them."""

    rewards: Array
    """Each token's reward: its step's, the terminal one and the KL term."""
    mask: Mask
    """Whether a place holds a token."""
    step_ends: list[list[int]]
    """For each response, the token on which each step ends."""
    group_size: int
    """The number of consecutive responses to each prompt."""
    gamma: Rate
    """The discount: a number, or on the step clock an array with one for each token."""
    lambda_: Rate
    """GAE's λ, in the same form as `gamma`."""
    values: Array | None = None
    """The critic's values. There is a critic only if the function has `needs_values = True`."""


def needs_values(name: str) -> bool:
    """Says whether the user's estimator asks for a critic."""
    return bool(getattr(user_code.find(name), "needs_values", False))


def users_advantages(name: str, batch: RolloutBatch) -> Array:
    """Returns the advantages that the user's estimator gives, with 0 in the padding."""
    function = user_code.find(name)
    mask = batch.mask.copy()  # The function may change the batch.
    with user_code.blame(name, f"a batch of {len(mask)} responses"):
        advantages = np.asarray(time_limit.call(name, function, batch), np.float32)
        if advantages.shape != mask.shape:
            raise ValueError(f"it must return an array of the shape {mask.shape}, not {advantages.shape}")
        broken = np.flatnonzero((~np.isfinite(advantages) & mask).any(axis=1))
        if len(broken):
            raise ValueError(f"it returned NaN or infinity in row {broken[0]}")
    return np.where(mask, advantages, np.float32(0))
