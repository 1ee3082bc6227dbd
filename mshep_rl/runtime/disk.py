# FORWARDS
from mshep_rl.runtime.files import free_bytes as free_bytes  # noqa
from mshep_rl.runtime.files import full_disk as full_disk  # noqa
from mshep_rl.runtime.files import naming_a_full_disk as naming_a_full_disk  # noqa
