"""Measures policies and reward models: greedy accuracy, voting and best-of-N, beam search, and ProcessBench's F1."""
