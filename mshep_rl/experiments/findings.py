# FORWARDS
from mshep_rl.experiments.summary import run_summary as run_summary  # noqa
