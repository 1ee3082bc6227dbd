"""The method `outcome`, which is the baseline that step labels must beat."""

from collections.abc import Sequence

from mshep_rl.labeling.interface import Method, Models, StepLabels
from mshep_rl.labeling.ledger import Ledger
from mshep_rl.records import Solution


class ByOutcome(Method):
    """Gives every step the verdict on the final answer."""

    use = "as the baseline that step labels must beat. It gives every step the answer's verdict."
    needs_gold_answers = True
    needs_grades = True

    def label_problem(self, solutions: Sequence[Solution], models: Models, ledger: Ledger) -> list[StepLabels]:
        return [StepLabels([bool(solution.correct)] * len(solution.steps)) for solution in solutions]
