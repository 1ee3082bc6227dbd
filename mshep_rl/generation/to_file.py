# FORWARDS
from mshep_rl.generation.sampling import Sample as Sample  # noqa
from mshep_rl.generation.sampling import sample_to_file as sample_to_file  # noqa
