# FORWARDS
from mshep_rl.ppo.metrics import METRICS_FILE as METRICS_FILE
from mshep_rl.ppo.metrics import SAMPLES_FILE as SAMPLES_FILE
from mshep_rl.ppo.metrics import VALIDATION_FILE as VALIDATION_FILE
