"""Scores -> rewards -> advantages, as pure functions."""

from mshep_rl.shaping.resolution import Resolved, resolve
from mshep_rl.shaping.rewards import Facts, Payment, group_step_rewards, pay, step_rewards, terminal_reward
from mshep_rl.shaping.settings import Shaping, load_shaping
from mshep_rl.shaping.user_estimator import RolloutBatch

__all__ = [
    "Facts",
    "Payment",
    "Resolved",
    "RolloutBatch",
    "Shaping",
    "group_step_rewards",
    "load_shaping",
    "pay",
    "resolve",
    "step_rewards",
    "terminal_reward",
]
