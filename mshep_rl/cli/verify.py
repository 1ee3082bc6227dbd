# FORWARDS
from mshep_rl.cli.evaluate import verify as verify  # noqa
