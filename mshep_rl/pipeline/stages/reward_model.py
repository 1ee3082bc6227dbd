# FORWARDS
from mshep_rl.pipeline.stages.training import PrmStage as PrmStage  # noqa
from mshep_rl.pipeline.stages.training import OrmStage as OrmStage  # noqa
