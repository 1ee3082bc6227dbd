# FORWARDS
from mshep_rl.shaping.advantages import with_baseline as with_baseline  # noqa
from mshep_rl.shaping.advantages import joined as joined  # noqa
