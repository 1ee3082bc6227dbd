# FORWARDS
from mshep_rl.scoring.client import ITEMS_PER_REQUEST as ITEMS_PER_REQUEST  # noqa
from mshep_rl.scoring.client import BatchingClient as BatchingClient  # noqa
