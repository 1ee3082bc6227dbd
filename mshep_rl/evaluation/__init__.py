"""Measures policies and reward models.

- `greedy`: a policy's accuracy with one greedy answer to each problem.
- `verification`: choosing one of many candidates, by majority vote, best-of-N or a weighted vote.
- `voting` and `answer_keys`: which of a problem's answers count as the same one in a vote.
- `curve`: the verifiers' accuracy against the number of candidates, and its plot.
- `search`: step-level beam search under a PRM.
- `processbench`: whether a PRM finds the first wrong step.
- `intervals`: 95% intervals.
"""

from mshep_rl.evaluation.verification import pools_of, verify

__all__ = ["pools_of", "verify"]
