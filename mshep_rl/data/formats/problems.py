# FORWARDS
from mshep_rl.data.formats.fields import problem_id as problem_id
