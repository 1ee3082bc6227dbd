# FORWARDS
from mshep_rl.generation.engine import Generators as Generators  # noqa
from mshep_rl.generation.engine import from_anywhere as from_anywhere
from mshep_rl.data.resumable import in_shards as in_shards
