# FORWARDS
from mshep_rl.runtime.processes import NO_PROGRESS_BARS as NO_PROGRESS_BARS  # noqa
