# FORWARDS
from mshep_rl.ppo.openrlhf.arguments import hide_secrets as hide_secrets
