# FORWARDS
from mshep_rl.records import problems_to_test as problems_to_test
from mshep_rl.records import without_held_out as without_held_out
