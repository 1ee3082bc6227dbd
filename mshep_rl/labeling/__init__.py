"""Monte-Carlo step labels. A label is a prefix's value under the completer, not whether the step is logically right."""

from mshep_rl.labeling.balance import warn_if_lopsided
from mshep_rl.labeling.ledger import Ledger
from mshep_rl.labeling.monte_carlo import Labeling, Strategy, hard_estimate, label_solutions, soft_estimate

__all__ = ["Labeling", "Ledger", "Strategy", "hard_estimate", "label_solutions", "soft_estimate", "warn_if_lopsided"]
