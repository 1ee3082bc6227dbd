# FORWARDS
from mshep_rl.ppo.checks.rewards import check_reward_models as check  # noqa
from mshep_rl.ppo.cluster import _with_token as _with_token
from mshep_rl.ppo.cluster import cpu_server_variables as cpu_server_variables
from mshep_rl.ppo.cluster import os as os
