# FORWARDS
from mshep_rl.ppo.sizes import gpus_needed as gpus_needed
