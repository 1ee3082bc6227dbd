# FORWARDS
from mshep_rl.models.decoding.plain import SPARE_TOKENS as SPARE_TOKENS
