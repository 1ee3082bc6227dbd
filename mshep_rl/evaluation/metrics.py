# FORWARDS
from mshep_rl.evaluation.verification import graded as graded
from mshep_rl.evaluation.verification import with_weights as with_weights
