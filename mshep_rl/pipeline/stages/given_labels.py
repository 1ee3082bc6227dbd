# FORWARDS
from mshep_rl.pipeline.stages.label import GivenLabelsStage as GivenLabelsStage
