# FORWARDS
from mshep_rl.ppo.cluster import cpu_server_variables as cpu_server_variables
from mshep_rl.ppo.cluster import os as os
