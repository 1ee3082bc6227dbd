# FORWARDS
from mshep_rl.pipeline.checks import as_trial as as_trial
