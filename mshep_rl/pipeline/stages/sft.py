# FORWARDS
from mshep_rl.pipeline.stages.training import SftStage as SftStage  # noqa
