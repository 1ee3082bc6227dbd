# FORWARDS
from mshep_rl.evaluation.verification import graded as graded  # noqa
from mshep_rl.evaluation.verification import with_weights as with_weights  # noqa
