# FORWARDS
from mshep_rl.experiments.summary import run_table as run_table  # noqa
