# FORWARDS
from mshep_rl.training.fit import load_for_training as load_for_training  # noqa
