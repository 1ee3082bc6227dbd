# FORWARDS
from mshep_rl.steps.split import ONE_STEP_WARNING as ONE_STEP_WARNING  # noqa
from mshep_rl.steps.split import parse_rule as parse_rule
from mshep_rl.steps.split import is_function_rule as is_function_rule
from mshep_rl.steps.split import refuse_looking_ahead as refuse_looking_ahead
from mshep_rl.steps.split import StepRule as StepRule
