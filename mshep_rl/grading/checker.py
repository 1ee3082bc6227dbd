# FORWARDS
from mshep_rl.grading.grader import stated_answer as stated_answer  # noqa
from mshep_rl.grading.grader import has_marked_answer as has_marked_answer
