"""The built-in tasks, which are small enough for two cores and have an oracle for every step.

- `problems` holds the arithmetic task, and the splits and the oracles of both tasks.
- `counting` holds the counting task, which is in English.
- `calculator` is the arithmetic task as an environment with a tool.
- `model` builds the untrained model and the tokenizer for the arithmetic task.
- `scorers` offers the oracles as reward models.
"""

from mshep_rl.lab.problems import oracle_agreement, oracle_labels, oracle_verdicts, problems

__all__ = ["oracle_agreement", "oracle_labels", "oracle_verdicts", "problems"]
