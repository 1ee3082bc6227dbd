# FORWARDS
from mshep_rl.pipeline.stages.rft import SearchStage as SearchStage  # noqa
