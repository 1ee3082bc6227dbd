"""Edits of one step of a right solution. The audit finds a PRM's blind spots with them, and training can add them.

Start at `kinds.py`, which has the edits. `reading.py` finds a step's numbers, and `solutions.py` edits whole records.
"""

from mshep_rl.edits.kinds import BREAKING, HARMLESS, BreakingEdit
from mshep_rl.edits.solutions import Edited, edit_each, edited_solution, is_right

__all__ = ["BREAKING", "HARMLESS", "BreakingEdit", "Edited", "edit_each", "edited_solution", "is_right"]
