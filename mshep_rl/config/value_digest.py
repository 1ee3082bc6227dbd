# FORWARDS
from mshep_rl.config.user_code import value_digest as value_digest  # noqa
