# FORWARDS
from mshep_rl.runtime.files import follow_umask as follow_umask  # noqa
