# FORWARDS
from mshep_rl.shaping.tokens import token_rewards as token_rewards
