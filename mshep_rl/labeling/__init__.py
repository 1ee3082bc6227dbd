"""Step labels. A Monte-Carlo label is a prefix's value under the completer, not whether its last step is right."""

from mshep_rl.labeling.balance import warn_if_lopsided
from mshep_rl.labeling.ledger import Ledger
from mshep_rl.labeling.methods import label_problems, label_solutions
from mshep_rl.labeling.problem import hard_estimate, soft_estimate
from mshep_rl.labeling.settings import Labeling

__all__ = [
    "Labeling",
    "Ledger",
    "hard_estimate",
    "label_problems",
    "label_solutions",
    "soft_estimate",
    "warn_if_lopsided",
]
