# FORWARDS
from mshep_rl.records import problem_id as problem_id
