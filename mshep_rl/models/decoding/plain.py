# FORWARDS
from mshep_rl.models.plain_decoder import Decoded as Decoded  # noqa
from mshep_rl.models.plain_decoder import stop_ids as stop_ids  # noqa
