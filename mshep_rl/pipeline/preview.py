# FORWARDS
from mshep_rl.pipeline.stage import Preview as Preview
