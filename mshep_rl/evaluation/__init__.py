"""Choosing one answer from many candidates."""

from mshep_rl.evaluation.metrics import Pool, Verifier, accuracy, accuracy_against_n, pools_of, verify
from mshep_rl.shaping.pooling import Pooling

__all__ = ["Pool", "Pooling", "Verifier", "accuracy", "accuracy_against_n", "pools_of", "verify"]
