# FORWARDS
from mshep_rl.runtime.machine import OLDEST_DRIVER as OLDEST_DRIVER  # noqa
from mshep_rl.runtime.machine import has_gpu as has_gpu  # noqa
from mshep_rl.runtime.machine import gpu_count as gpu_count  # noqa
from mshep_rl.runtime.machine import path_with_our_programs as path_with_our_programs  # noqa
from mshep_rl.runtime.machine import installed_tools as installed_tools  # noqa
from mshep_rl.runtime.machine import torch_cuda as torch_cuda  # noqa
from mshep_rl.runtime.machine import driver_problem as driver_problem  # noqa
from mshep_rl.runtime.machine import compiler_problems as compiler_problems  # noqa
