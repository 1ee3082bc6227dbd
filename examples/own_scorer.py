"""A scorer of one's own: it checks the arithmetic in each step, and needs no model.

python examples/own_scorer.py

It also works wherever a reward model does, as in `mshep score examples.own_scorer:score solutions.jsonl`.
"""

import operator
import re

import mshep_rl

EQUATION = re.compile(r"(\d+) ?([-+*]) ?(\d+) ?= ?(-?\d+)")
OPERATIONS = {"+": operator.add, "-": operator.sub, "*": operator.mul}


def score(problem: str, steps: list[str]) -> list[float]:
    """Returns 0 for each step that has a false equation, and 1 for the others."""
    return [float(all(holds(*equation) for equation in EQUATION.findall(step))) for step in steps]


def holds(left: str, sign: str, right: str, result: str) -> bool:
    return OPERATIONS[sign](int(left), int(right)) == int(result)


if __name__ == "__main__":
    problem = "A box holds 6 eggs. Ann buys 4 boxes and breaks 3 eggs. How many are left?"
    responses = ["4 * 6 = 26\n26 - 3 = 23\nThe answer is: 23", "4 * 6 = 24\n24 - 3 = 21\nThe answer is: 21"]
    rows = [{"problem": problem, "answer": "21", "response": response} for response in responses]
    for solution in mshep_rl.score(score, rows):
        print(solution.step_scores)
    (best,) = mshep_rl.rerank(score, rows)
    print(f"Chosen: {best.steps[-1]}")
