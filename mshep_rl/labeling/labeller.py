# FORWARDS
from mshep_rl.labeling.run import load_labeller as load_labeller  # noqa
