# FORWARDS
from mshep_rl.scoring.server.local import LOOPBACK as LOOPBACK  # noqa
from mshep_rl.scoring.server.local import START_LIMIT_S as START_LIMIT_S  # noqa
from mshep_rl.scoring.server.local import PAUSE_S as PAUSE_S  # noqa
from mshep_rl.scoring.server.local import serve_command as serve_command  # noqa
from mshep_rl.scoring.server.local import dtype_flags as dtype_flags  # noqa
from mshep_rl.scoring.server.local import served as served  # noqa
