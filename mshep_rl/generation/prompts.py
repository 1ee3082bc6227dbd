# FORWARDS
from mshep_rl.generation.interface import before_stop as before_stop
