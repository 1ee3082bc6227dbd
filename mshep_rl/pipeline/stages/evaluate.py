# FORWARDS
from mshep_rl.pipeline.stages.evaluation import EvaluateStage as EvaluateStage  # noqa
