# FORWARDS
from mshep_rl.shaping.advantages import RolloutBatch as RolloutBatch  # noqa
from mshep_rl.shaping.advantages import users_advantages as estimate  # noqa
from mshep_rl.shaping.advantages import needs_values as needs_values
