# FORWARDS
from mshep_rl.runtime.files import _NO_ROOM as _NO_ROOM  # noqa
from mshep_rl.runtime.files import _TORCH_FAILED_TO_WRITE as _TORCH_FAILED_TO_WRITE  # noqa
from mshep_rl.runtime.files import _ALMOST_NOTHING as _ALMOST_NOTHING  # noqa
from mshep_rl.runtime.files import free_bytes as free_bytes  # noqa
from mshep_rl.runtime.files import full_disk as full_disk  # noqa
from mshep_rl.runtime.files import naming_a_full_disk as naming_a_full_disk  # noqa
