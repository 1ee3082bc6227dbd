"""Step labels for solutions, by Monte-Carlo rollouts or by a rival method.

Start at `run.py`, which labels for Python, `mshep label` and the label stage. `interface.py` says what a method is,
and `methods/` has a file for each. `strategies.py` and `cost.py` serve the default method, `monte_carlo`.
"""

from mshep_rl.labeling.run import label_solutions
from mshep_rl.labeling.settings import Label

__all__ = ["Label", "label_solutions"]
