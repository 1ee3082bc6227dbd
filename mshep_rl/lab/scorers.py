"""The built-in tasks' oracles as scorers: 1 for a right step, and 0 for a wrong one."""

from mshep_rl.lab.problems import COUNTING, oracle_verdicts


def lab(problem: str, steps: list[str]) -> list[float]:
    return list(map(float, oracle_verdicts(problem, steps)))


def counting(problem: str, steps: list[str]) -> list[float]:
    return list(map(float, oracle_verdicts(problem, steps, COUNTING)))
