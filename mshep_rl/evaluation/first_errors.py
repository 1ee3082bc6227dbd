# FORWARDS
from mshep_rl.evaluation.processbench import first_error as first_error  # noqa
from mshep_rl.evaluation.processbench import prefix_scores as prefix_scores  # noqa
