"""Step labels for solutions, by Monte-Carlo rollouts or by a rival method.

- `run.py` labels a set of solutions for Python, `mshep label` and the label stage. Start there.
- `interface.py` says what a method is, and `methods/` has one file for each and their table.
- `settings.py` puts the keys of all methods together as `Label`, and `labeller.py` loads the models that they name.
- `monte_carlo/` is the machinery of the default method, and `references.py` is shared by those that compare solutions.
- `cost.py` bounds the cost beforehand, `ledger.py` counts it, and `warnings.py` tells the user what went badly.
"""

from mshep_rl.labeling.labeller import label_solutions
from mshep_rl.labeling.settings import Label

__all__ = ["Label", "label_solutions"]
