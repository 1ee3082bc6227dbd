"""The one definition of a step, from a response's text (`split`) down to token positions (`tokens`).

`thinking` separates a reasoning model's thinking from what it finally says.
"""

from mshep_rl.steps.split import StepRule, split_steps
from mshep_rl.steps.tokens import TokenSteps, decode, hidden_tokens, locate_steps

__all__ = ["StepRule", "TokenSteps", "decode", "hidden_tokens", "locate_steps", "split_steps"]
