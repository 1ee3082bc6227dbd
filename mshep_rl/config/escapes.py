# FORWARDS
from mshep_rl.config.yaml_text import _EATEN as _EATEN  # noqa
from mshep_rl.config.yaml_text import _EATEN_IN_AN_ANSWER as _EATEN_IN_AN_ANSWER  # noqa
from mshep_rl.config.yaml_text import _LETTERS as _LETTERS  # noqa
from mshep_rl.config.yaml_text import eaten_backslash as eaten_backslash  # noqa
