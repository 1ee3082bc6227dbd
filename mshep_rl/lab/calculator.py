"""The lab's problems with a tool. The policy reads each operation, and a calculator does the arithmetic.

Start 46 #1 wins 9 #2 times 3 ?
policy: #1 46 +9        calculator: = 55
policy: #2 55 *3        calculator: = 65
policy: The answer is: 65
"""

import operator
import random
import re
from typing import Any

import gymnasium
from gymnasium.spaces import Text

from mshep_rl.lab.problems import MODULUS, OPERATIONS, draw, solve

_CALL = re.compile(r"#\d{1,3} (\d{1,9}) ([-+*])(\d{1,9})", re.ASCII)
_ANSWER = "The answer is:"
_OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul}
_SPARE_TURNS = 2
_CHARACTERS = frozenset(map(chr, range(32, 127))) | {"\n"}


class Calculator(gymnasium.Env[str, str]):
    """An action is a call of the calculator, or the answer. A call is matched by a pattern, and never run as code.

    The right calls earn 1 in all, in equal parts, and the right answer earns 1 more. A call is right if it applies
    the problem's next operation to the last result, so repeating a call earns nothing.

    >>> env = gymnasium.make("mshep_rl:Calculator-v0")
    >>> env.reset(options={"problem": "Start 46 #1 wins 9 #2 times 3 ?"})[0]
    'Start 46 #1 wins 9 #2 times 3 ?'
    >>> env.step("#1 46 +9")[:3]
    ('= 55\\n', 0.5, False)
    """

    observation_space = Text(1024, charset=_CHARACTERS)
    action_space = Text(1024, charset=_CHARACTERS)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[str, dict[str, Any]]:
        """Draws a problem, unless `options` holds a `problem`."""
        super().reset(seed=seed)
        rng = random.Random(int(self.np_random.integers(2**63)))
        problem = (options or {}).get("problem") or draw(rng, *OPERATIONS[""])
        *lines, self._answer = solve(problem)
        self._operations = [line.split()[2] for line in lines]
        self._value = int(problem.split()[1])
        self._turns = 0
        return problem, {}

    def step(self, action: str) -> tuple[str, float, bool, bool, dict[str, Any]]:
        action = " ".join(action.split())
        if action.startswith(_ANSWER):
            is_right = action == self._answer
            return "", float(is_right), True, False, {"is_success": is_right}
        due = self._operations[self._turns : self._turns + 1]
        self._turns += 1
        is_right = bool(due) and action == f"#{self._turns} {self._value} {due[0]}"
        call = _CALL.fullmatch(action)
        if call:
            self._value = _OPERATORS[call[2]](int(call[1]), int(call[3])) % MODULUS
        out_of_turns = self._turns > len(self._operations) + _SPARE_TURNS
        observation = f"= {self._value}\n" if call else "?\n"
        return observation, is_right / len(self._operations), False, out_of_turns, {"is_success": False}
