"""The one definition of a step, from a response's text down to token positions.

- `rules` reads and checks a step rule.
- `split` cuts a text into steps by such a rule.
- `tokens` finds the sampled token on which each step ends.
- `thinking` finds where a reasoning model's thinking ends.
"""

from mshep_rl.steps.rules import StepRule
from mshep_rl.steps.split import split_steps
from mshep_rl.steps.tokens import TokenSteps, decode, locate_steps

__all__ = ["StepRule", "TokenSteps", "decode", "locate_steps", "split_steps"]
