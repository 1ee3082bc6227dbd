# FORWARDS
from mshep_rl.data.sources import files_under as files_under
from mshep_rl.data.sources import is_readable_twice as is_readable_twice
