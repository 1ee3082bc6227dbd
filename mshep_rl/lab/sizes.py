# FORWARDS
from mshep_rl.lab.model import WIDTHS as WIDTHS
