# FORWARDS
from mshep_rl.labeling.methods.judge import Judge as Judge
