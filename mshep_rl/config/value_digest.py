# FORWARDS
from mshep_rl.config.user_code import value_digest as value_digest  # noqa
from mshep_rl.config.user_code import _describe as _describe  # noqa
from mshep_rl.config.user_code import _module_file as _module_file  # noqa
from mshep_rl.config.user_code import _parts as _parts  # noqa
from mshep_rl.config.user_code import _names as _names  # noqa
from mshep_rl.config.user_code import _is_declared as _is_declared  # noqa
