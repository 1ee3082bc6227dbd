"""Choosing one answer from many candidates."""

from mshep_rl.verification.accuracy import Verifier, greedy_accuracy, verify

__all__ = ["Verifier", "greedy_accuracy", "verify"]
