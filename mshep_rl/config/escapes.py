# FORWARDS
from mshep_rl.config.yaml_text import eaten_backslash as eaten_backslash  # noqa
