# FORWARDS
from mshep_rl.data.journal import FORMAT_VERSION as FORMAT_VERSION  # noqa
from mshep_rl.data.journal import SYNC_INTERVAL_S as SYNC_INTERVAL_S  # noqa
from mshep_rl.data.journal import is_unfinished as is_unfinished  # noqa
from mshep_rl.data.journal import can_resume as can_resume  # noqa
from mshep_rl.data.journal import saved_settings as saved_settings  # noqa
from mshep_rl.data.journal import discard as discard  # noqa
from mshep_rl.data.journal import Appender as Appender  # noqa
from mshep_rl.data.journal import appending as appending  # noqa
