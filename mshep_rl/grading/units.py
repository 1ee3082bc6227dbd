# FORWARDS
from mshep_rl.grading.notation import NUMBER_WORDS as NUMBER_WORDS  # noqa
from mshep_rl.grading.notation import quantity as quantity
from mshep_rl.grading.notation import currency as currency
