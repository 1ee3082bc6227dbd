# FORWARDS
from mshep_rl.grading.equivalence import plainly_same as plainly_same
