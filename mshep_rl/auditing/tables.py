# FORWARDS
from mshep_rl.auditing.summary import tables as tables  # noqa
from mshep_rl.auditing.summary import Table as Table
