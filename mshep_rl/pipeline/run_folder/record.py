# FORWARDS
from mshep_rl.pipeline.stage_record import StageRecord as StageRecord
