# FORWARDS
from mshep_rl.ppo.sizes import is_valid_batch_size as is_good_size  # noqa
