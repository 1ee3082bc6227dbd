# FORWARDS
from mshep_rl.scoring.scorer import for_task as for_task  # noqa
from mshep_rl.scoring.scorer import WindowScores as WindowScores  # noqa
