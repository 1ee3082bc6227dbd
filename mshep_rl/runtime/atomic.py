# FORWARDS
from mshep_rl.runtime.files import beside as beside  # noqa
from mshep_rl.runtime.files import reserved as reserved  # noqa
from mshep_rl.runtime.files import locked as locked  # noqa
from mshep_rl.runtime.files import atomic_write as atomic_write  # noqa
