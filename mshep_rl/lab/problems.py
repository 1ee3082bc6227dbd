"""The lab's splits and oracles, and its main task, which is chains of arithmetic modulo 100.

That task's demonstrations misread verbs at planted rates. A problem and its true solution look like this:

Start 46 #1 wins 9 #2 forfeits 2 #3 times 3 ?
#1 46 +9 = 55
#2 55 -2 = 53
#3 53 *3 = 59
The answer is: 59
"""

import hashlib
import random
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import accumulate

from mshep_rl.errors import DataError
from mshep_rl.lab import counting
from mshep_rl.records import Problem, Solution

MODULUS = 100
OPERATIONS = {"": (3, 8), "3-5": (3, 5), "6-8": (6, 8), "long": (18, 20), "mixed": (1, 20)}
"""The fewest and the most operations in a problem of each subset."""
AMOUNTS = (2, 5, 9, 13)
ADDING = ("wins", "gains", "earns", "finds", "gets", "adds", "buys", "collects", "nets", "reaps", "accrues", "borrows")
SUBTRACTING = (
    *("loses", "spends", "drops", "pays", "gives", "sells"),
    *("burns", "wastes", "sheds", "cedes", "forfeits", "lends"),
)
_MISREAD_RATES = (0.05,) * 8 + (0.25,) * 2 + (0.6,) * 2
MISREAD_RATE = dict(zip(ADDING + SUBTRACTING, _MISREAD_RATES * 2, strict=True))
"""How often a demonstration flips each verb's sign. Above a half, greedy decoding and voting both go wrong."""

_PROBLEM = re.compile(rf"Start \d+( #\d+ (times|{'|'.join(MISREAD_RATE)}) \d+)+ \?")

SPLIT_SIZES = {"train": 24_000, "validation": 500, "test": 500}
_SPLIT_OF_REMAINDER = {0: "test", 1: "validation"}
"""A problem's hash modulo 10 puts it in one split alone. Every other remainder is `train`."""
COUNTING = "counting"
"""The name of the other built-in task, as a subset and as an oracle."""
CALCULATOR = "calculator"
"""The same for the main task with a tool. A worked solution then leaves the results to the calculator."""


def problems(split: str) -> Iterator[Problem]:
    """Yields the problems of `SPLIT` or `SUBSET:SPLIT`, which are the same in every run."""
    subset, _, name = split.rpartition(":")
    if name not in SPLIT_SIZES or subset not in (*OPERATIONS, COUNTING, CALCULATOR):
        raise DataError(
            f"lab:{split}: the lab's splits are {', '.join(SPLIT_SIZES)}, "
            "each also after `3-5:`, `6-8:`, `long:`, `mixed:`, `counting:` or `calculator:`"
        )
    return (problem.model_copy() for problem in _split(subset, name))


@cache
def _split(subset: str, split: str) -> list[Problem]:
    rng = random.Random(subset + split)
    seen: dict[str, Problem] = {}
    while len(seen) < SPLIT_SIZES[split]:
        text = counting.draw(rng) if subset == COUNTING else draw(rng, *OPERATIONS.get(subset, OPERATIONS[""]))
        digest = hashlib.sha256(text.encode()).hexdigest()
        if text in seen or _SPLIT_OF_REMAINDER.get(int(digest, 16) % 10, "train") != split:
            continue
        if subset == COUNTING:
            truth = shown = counting.solve(text)
        else:
            truth, shown = solve(text), solve(text, misreader=rng)
        if subset == CALCULATOR:
            shown = _without_results(shown)
        seen[text] = Problem(id=digest[:12], problem=text, answer=truth[-1].split()[-1], solution="\n".join(shown))
    return list(seen.values())


def solve(problem: str, misreader: random.Random | None = None) -> list[str]:
    """Returns the lines of the true solution or, with a `misreader`, of a demonstration with planted errors."""
    if not _PROBLEM.fullmatch(problem):
        raise DataError(f"the lab's oracle cannot solve {problem[:60]!r}: set task.oracle=null, or use another task")
    _, start, *words, _ = problem.split()
    value, lines = int(start), []
    for mark, verb, amount in zip(words[::3], words[1::3], words[2::3], strict=True):
        if verb == "times":
            sign, result = "*", value * int(amount)
        else:
            misread = misreader is not None and misreader.random() < MISREAD_RATE[verb]
            sign = "+" if (verb in ADDING) != misread else "-"
            result = value + int(sign + amount)
        lines.append(f"{mark} {value} {sign}{amount} = {result % MODULUS}")
        value = result % MODULUS
    return [*lines, f"The answer is: {value}"]


def _without_results(lines: list[str]) -> list[str]:
    return [line.partition(" = ")[0] for line in lines]


def oracle_labels(problem: str, steps: Sequence[str], oracle: str = "lab") -> list[bool]:
    """Says for each step whether it and all the steps before it are right."""
    return list(accumulate(oracle_verdicts(problem, steps, oracle), min))


def oracle_verdicts(problem: str, steps: Sequence[str], oracle: str = "lab") -> list[bool]:
    """Says whether each step is right. In counting, a step may rightly go on from a wrong one."""
    if oracle == COUNTING:
        return counting.verdicts(problem, steps)
    truth = solve(problem)
    given = [step.strip() for step in steps]
    if oracle == CALCULATOR:
        truth = _without_results(truth)
    return [given[: k + 1] == truth[: k + 1] for k in range(len(given))]


def oracle_agreement(solutions: Iterable[Solution], oracle: str = "lab") -> float | None:
    """Returns the share of the solutions' step labels that the oracle agrees with, or None if they have none."""
    verdicts = Counter(
        given == true
        for solution in solutions
        if solution.labels
        for given, true in zip(solution.labels, oracle_labels(solution.problem, solution.steps, oracle), strict=True)
    )
    return verdicts[True] / verdicts.total() if verdicts else None


def draw(rng: random.Random, fewest: int, most: int) -> str:
    """Returns a random problem whose number of operations is from `fewest` to `most`."""
    words = [f"Start {rng.randrange(MODULUS)}"]
    for k in range(1, rng.randint(fewest, most) + 1):
        multiply = rng.randrange(2 * len(AMOUNTS) + 1) == 0  # As likely as each signed amount.
        words.append(f"#{k} times 3" if multiply else f"#{k} {rng.choice(ADDING + SUBTRACTING)} {rng.choice(AMOUNTS)}")
    return " ".join([*words, "?"])
