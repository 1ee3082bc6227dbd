# FORWARDS
from mshep_rl.ppo.journal import grading_warning as grading_warning
