# FORWARDS
from mshep_rl.generation.sampling import Sample as Sample
from mshep_rl.generation.sampling import sample_to_file as sample_to_file
