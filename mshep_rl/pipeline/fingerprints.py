# FORWARDS
from mshep_rl.pipeline.run_folder.settings import settings_of as settings_of
