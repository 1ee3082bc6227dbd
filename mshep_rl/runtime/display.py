# FORWARDS
from mshep_rl.runtime.progress import PLAIN_INTERVAL_S as PLAIN_INTERVAL_S  # noqa
from mshep_rl.runtime.progress import _Lane as _Lane  # noqa
from mshep_rl.runtime.progress import _Display as _Display  # noqa
from mshep_rl.runtime.progress import _turn_off_libraries_bars as _turn_off_libraries_bars  # noqa
from mshep_rl.runtime.progress import shown as shown  # noqa
