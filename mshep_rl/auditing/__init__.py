"""The audit asks three questions before PPO, and `results.py` has the answers' types, the verdict and the tables.

Is the PRM any good (`quality.py`)? Does the shaping rank well (`ranking.py`)? Can it be gamed (`exploits.py`)?
"""

from mshep_rl.auditing.audit import audit

__all__ = ["audit"]
