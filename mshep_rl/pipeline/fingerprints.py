# FORWARDS
from mshep_rl.pipeline.run_folder.settings import check_servers as check_servers
from mshep_rl.pipeline.run_folder.settings import differences as differences
from mshep_rl.pipeline.run_folder.settings import settings_of as settings_of
from mshep_rl.pipeline.run_folder.settings import still_hold as still_hold
