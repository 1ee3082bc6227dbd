# FORWARDS
from mshep_rl.models.decoding.plain import Decoded as Decoded  # noqa
from mshep_rl.models.decoding.plain import stop_ids as stop_ids
from mshep_rl.models.decoding.plain import uniform_draws as uniform_draws
from mshep_rl.models.decoding.plain import tempered_log_probs as tempered_log_probs
from mshep_rl.models.decoding.plain import decode_all as decode_all
