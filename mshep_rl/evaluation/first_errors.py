# FORWARDS
from mshep_rl.evaluation.processbench import first_error as first_error
from mshep_rl.evaluation.processbench import prefix_scores as prefix_scores
from mshep_rl.evaluation.processbench import processbench_f1 as processbench_f1
