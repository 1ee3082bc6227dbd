"""The built-in tasks: small enough for two cores, with an oracle for every step."""

from mshep_rl.lab.problems import oracle_agreement, oracle_labels, oracle_verdicts, problems

__all__ = ["oracle_agreement", "oracle_labels", "oracle_verdicts", "problems"]
