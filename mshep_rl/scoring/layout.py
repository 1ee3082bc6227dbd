# FORWARDS
from mshep_rl.scoring.released.layout import Layout as Layout  # noqa
from mshep_rl.scoring.released.layout import LayoutEncoder as LayoutEncoder  # noqa
