# FORWARDS
from mshep_rl.pipeline.stage_record import settings_of as settings_of
