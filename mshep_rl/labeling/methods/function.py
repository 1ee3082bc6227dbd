"""Labels from a user's function, which `method` names as `module:name`."""

from collections.abc import Sequence
from functools import cached_property

from mshep_rl.config import user_code
from mshep_rl.labeling.interface import Method, Models, StepLabels
from mshep_rl.labeling.ledger import Ledger
from mshep_rl.records import Solution
from mshep_rl.runtime import time_limit


class ByUsersFunction(Method):
    """Takes the function's values as soft labels, and as hard ones that are good from a half up."""

    use = "to label with a function of your own."
    gives_soft_labels = True

    @cached_property
    def needs_completer(self) -> bool:  # type: ignore[override]
        """Imports the function only when asked, since settings that are merely read must run no code."""
        return _takes_a_completer(self.name)

    @classmethod
    def check_name(cls, name: str) -> None:
        user_code.check_call(name, "solution", keywords=["completer"] if _takes_a_completer(name) else [])

    def label_problem(self, solutions: Sequence[Solution], models: Models, ledger: Ledger) -> list[StepLabels]:
        labels = []
        for solution in solutions:
            values = self._call(solution, models) if solution.steps else []
            labels.append(StepLabels(hard=[value >= 0.5 for value in values], soft=values))
        return labels

    def _call(self, solution: Solution, models: Models) -> list[float]:
        function = user_code.find(self.name)
        keywords = {"completer": models.completer} if self.needs_completer else {}
        with user_code.blame(self.name, f"a solution to problem {solution.id} ({solution.problem[:60]!r})"):
            result = time_limit.call(self.name, function, solution, **keywords)
            values = user_code.one_number_a_step(result, len(solution.steps))
            if not all(0 <= value <= 1 for value in values):
                raise ValueError(f"a label must be True, False or a number from 0 to 1, but it returned {values}")
        return values


def _takes_a_completer(name: str) -> bool:
    return user_code.has_parameter(user_code.find(name), "completer")
