"""The audit asks four questions before PPO, and `results.py` has the answers' types, the verdict and the tables.

Is the PRM any good (`quality.py`)? Where is it blind (`blind_spots.py`)?
Does the shaping rank well (`ranking.py`)? Can it be gamed (`exploits.py`)?
"""

from mshep_rl.auditing.audit import audit

__all__ = ["audit"]
