"""Text -> steps -> token positions."""

from mshep_rl.steps.rules import StepRule
from mshep_rl.steps.split import split_steps
from mshep_rl.steps.tokens import TokenSteps, decode, locate_steps

__all__ = ["StepRule", "TokenSteps", "decode", "locate_steps", "split_steps"]
