"""Measures policies and reward models: greedy accuracy, voting and best-of-N, beam search, and ProcessBench's F1."""

# FORWARDS
from mshep_rl.evaluation.verification import pools_of as pools_of  # noqa
from mshep_rl.evaluation.verification import verify as verify  # noqa
