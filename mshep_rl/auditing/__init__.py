"""Asks, before PPO, whether a PRM is any good, whether a shaping ranks well, and whether it can be gamed."""

from mshep_rl.auditing.audit import audit
from mshep_rl.auditing.edits import EDITS

__all__ = ["EDITS", "audit"]
