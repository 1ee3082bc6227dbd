# FORWARDS
from mshep_rl.scoring.scorer import FunctionScorer as FunctionScorer  # noqa
