"""The built-in tasks' oracles as scorers, under the name `lab:oracle`. A problem's text says which task it is of."""

from mshep_rl.lab.problems import COUNTING, oracle_verdicts


def prm(problem: str, steps: list[str]) -> list[float]:
    """Gives a right step 1, and a wrong one 0."""
    oracle = COUNTING if problem.startswith("I have ") else "lab"
    return list(map(float, oracle_verdicts(problem, steps, oracle)))


def orm(problem: str, steps: list[str]) -> float:
    """Gives 1 if every step is right. In counting, a right last step may follow from a wrong one."""
    return min(prm(problem, steps), default=0.0)
