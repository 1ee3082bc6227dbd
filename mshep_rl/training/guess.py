# FORWARDS
from mshep_rl.training.preparation import guess_step_rule as guess_step_rule  # noqa
