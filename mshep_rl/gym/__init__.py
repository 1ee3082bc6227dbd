"""The Gymnasium environment `mshep_rl:MathSteps-v0`, and wrappers that give the rewards that PPO gives.

`wrappers.py` wraps one environment, and `vector.py` a vector of them. Both take their rewards from `rewards.py`.
"""

from mshep_rl.gym import vector
from mshep_rl.gym.environment import MathSteps
from mshep_rl.gym.spaces import UnicodeText
from mshep_rl.gym.wrappers import OrmReward, PrmReward, ShapedReward

__all__ = ["MathSteps", "OrmReward", "PrmReward", "ShapedReward", "UnicodeText", "vector"]
