# FORWARDS
from mshep_rl.runtime.progress import PLAIN_INTERVAL_S as PLAIN_INTERVAL_S  # noqa
from mshep_rl.runtime.progress import shown as shown  # noqa
