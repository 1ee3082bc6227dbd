# FORWARDS
from mshep_rl.models.tree_decoder import decoder_for as decoder_for  # noqa
