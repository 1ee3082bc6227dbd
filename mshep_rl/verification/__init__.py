"""Choosing one answer from many candidates."""

from mshep_rl.verification.metrics import Verifier, accuracy, verify

__all__ = ["Verifier", "accuracy", "verify"]
