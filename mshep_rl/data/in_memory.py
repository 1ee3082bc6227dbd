# FORWARDS
from mshep_rl.data.readers import Rows as Rows
from mshep_rl.data.readers import problems_from as problems_from
from mshep_rl.data.readers import solutions_from as solutions_from
