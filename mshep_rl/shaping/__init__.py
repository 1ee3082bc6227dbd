"""Scores -> rewards, as pure functions."""

from mshep_rl.shaping.rewards import step_rewards, terminal_reward, token_rewards
from mshep_rl.shaping.settings import Shaping, load_shaping

__all__ = ["Shaping", "load_shaping", "step_rewards", "terminal_reward", "token_rewards"]
