# FORWARDS
from mshep_rl.scoring.layout import LayoutEncoder as LayoutEncoder  # noqa
