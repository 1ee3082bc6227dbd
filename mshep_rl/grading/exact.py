# FORWARDS
from mshep_rl.grading.arithmetic import Polynomial as Polynomial  # noqa
from mshep_rl.grading.arithmetic import NeedsSympy as NeedsSympy
from mshep_rl.grading.arithmetic import TooCostly as TooCostly
