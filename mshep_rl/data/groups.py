# FORWARDS
from mshep_rl.data.resumable import Groups as Groups  # noqa
