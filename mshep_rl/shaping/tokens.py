# FORWARDS
from mshep_rl.shaping.rewards import token_rewards as token_rewards  # noqa
