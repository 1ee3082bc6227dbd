"""Choosing one answer from many candidates."""

from mshep_rl.shaping.pooling import Pooling
from mshep_rl.verification.metrics import Pool, Verifier, accuracy, accuracy_against_n, pools_of, verify

__all__ = ["Pool", "Pooling", "Verifier", "accuracy", "accuracy_against_n", "pools_of", "verify"]
