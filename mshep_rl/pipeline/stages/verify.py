# FORWARDS
from mshep_rl.pipeline.stages.evaluation import VerifyStage as VerifyStage  # noqa
from mshep_rl.pipeline.stages.evaluation import CURVE_DRAWS as CURVE_DRAWS  # noqa
from mshep_rl.pipeline.stages.evaluation import CURVE_FILE as CURVE_FILE  # noqa
