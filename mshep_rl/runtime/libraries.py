# FORWARDS
from mshep_rl.runtime.machine import LIBRARIES as LIBRARIES  # noqa
from mshep_rl.runtime.machine import versions as versions  # noqa
from mshep_rl.runtime.machine import install_line as install_line  # noqa
