# FORWARDS
from mshep_rl.labeling.strategies import MonteCarloSettings as MonteCarloSettings
