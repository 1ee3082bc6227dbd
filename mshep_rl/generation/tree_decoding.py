# FORWARDS
from mshep_rl.models.decoding.tree import ROLLOUTS_A_ROW as ROLLOUTS_A_ROW  # noqa
from mshep_rl.models.decoding.tree import uses_tree as uses_tree
from mshep_rl.models.decoding.tree import decoder_for as decoder_for
from mshep_rl.models.decoding.tree import TreeDecoder as TreeDecoder
