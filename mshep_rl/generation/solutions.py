# FORWARDS
from mshep_rl.generation.sampling import sample_solutions as sample_solutions  # noqa
from mshep_rl.generation.sampling import shared_fields as shared_fields
from mshep_rl.generation.sampling import deduplicate as deduplicate
