"""Reward shaping: pure functions from step scores to rewards, and from rewards to advantages.

`settings.py` is the config, and `resolution.py` merges it with OpenRLHF's flags. `rewards.py` applies it to the facts
of a response, through the `transforms/`. `advantages.py` turns those rewards into advantages.
"""

from mshep_rl.shaping.advantages import RolloutBatch
from mshep_rl.shaping.resolution import Resolved, resolve
from mshep_rl.shaping.rewards import Facts, ResponseRewards, pay
from mshep_rl.shaping.settings import Shaping, load_shaping

__all__ = ["Facts", "Resolved", "ResponseRewards", "RolloutBatch", "Shaping", "load_shaping", "pay", "resolve"]
