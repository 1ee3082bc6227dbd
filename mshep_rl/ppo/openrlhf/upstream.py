# FORWARDS
from mshep_rl.ppo.openrlhf.arguments import openrlhf_parser as stock_parser  # noqa
