# FORWARDS
from mshep_rl.runtime.processes import NO_PROGRESS_BARS as NO_PROGRESS_BARS  # noqa
from mshep_rl.runtime.processes import _COLOUR_OR_MOVE as _COLOUR_OR_MOVE  # noqa
from mshep_rl.runtime.processes import _CONTROL as _CONTROL  # noqa
from mshep_rl.runtime.processes import copy_as_plain_text as copy_as_plain_text  # noqa
