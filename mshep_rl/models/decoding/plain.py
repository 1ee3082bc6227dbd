# FORWARDS
from mshep_rl.models.plain_decoder import Decoded as Decoded
from mshep_rl.models.plain_decoder import stop_ids as stop_ids
