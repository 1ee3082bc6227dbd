"""r_t = weight · transforms(p)_k at the end of step k, plus the terminal reward at the last token."""

import math
from collections.abc import Sequence

from mshep_rl.errors import RewardError
from mshep_rl.shaping.settings import Step, Terminal


def step_rewards(step: Step, scores: Sequence[float]) -> list[float]:
    """One reward for each of the PRM's scores."""
    x = [_probability(score, "a step score") for score in scores]
    for transform in step.transforms if x else ():
        x = transform(x)
    return [step.weight * value + 0.0 for value in x]  # Adding 0.0 turns -0.0 into 0.0.


def terminal_reward(terminal: Terminal, *, correct: bool, answered: bool, orm_score: float | None) -> float:
    reward = terminal.outcome_weight * correct + terminal.no_answer * (not answered)
    if terminal.orm_weight == 0:
        return reward + 0.0
    if orm_score is None:
        raise RewardError("terminal.orm_weight is set, but there is no ORM score")
    return reward + terminal.orm_weight * _probability(orm_score, "the ORM's score")


def token_rewards(rewards: Sequence[float], ends: Sequence[int], length: int) -> list[float]:
    """Puts each step's reward on the token where it ends. Two steps that end in one token add up."""
    if len(rewards) != len(ends):
        raise RewardError(f"{len(rewards)} step rewards for {len(ends)} steps")
    paid = [0.0] * length
    for reward, end in zip(rewards, ends, strict=True):
        if not 0 <= end < length:
            raise RewardError(f"a step ends at token {end}, outside a response of {length} tokens")
        paid[end] += reward
    return paid


def _probability(score: float, what: str) -> float:
    if not (math.isfinite(score) and 0 <= score <= 1):
        raise RewardError(f"{what} is {score}, not a probability")
    return score
