# FORWARDS
from mshep_rl.generation.interface import before_stop as before_stop
from mshep_rl.generation.interface import request_ids as request_ids
from mshep_rl.generation.local import continuation as continuation
