"""The audit asks three questions before PPO.

Is the PRM any good (`quality.py`)? Does the shaping rank solutions well (`ranking.py`)? Can it be gamed (`exploits.py`,
by the `edits.py`)? `results.py` has the types of the answers, and `summary.py` puts them in words and tables.
"""

from mshep_rl.auditing.audit import audit

__all__ = ["audit"]
