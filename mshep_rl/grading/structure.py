# FORWARDS
from mshep_rl.grading.notation import THOUSANDS as THOUSANDS
from mshep_rl.grading.notation import as_interval as as_interval
from mshep_rl.grading.notation import as_union as as_union
from mshep_rl.grading.notation import cells as cells
from mshep_rl.grading.notation import members as members
