# FORWARDS
from mshep_rl.scoring.solutions import ROWS_AT_ONCE as ROWS_AT_ONCE  # noqa
