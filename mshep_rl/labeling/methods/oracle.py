"""The method `oracle`, which shows what perfect labels would gain."""

from collections.abc import Sequence

from mshep_rl import lab
from mshep_rl.errors import ConfigError
from mshep_rl.labeling.interface import Method, Models, StepLabels
from mshep_rl.labeling.ledger import Ledger
from mshep_rl.records import Solution
from mshep_rl.tasks import Task


class ByOracle(Method):
    """Gives the true labels of a built-in task."""

    use = "on a built-in task, to see what true labels would give."

    def label_problem(self, solutions: Sequence[Solution], models: Models, ledger: Ledger) -> list[StepLabels]:
        self.check(models.task)
        oracle = str(models.task.oracle)
        return [StepLabels(lab.oracle_labels(solution.problem, solution.steps, oracle)) for solution in solutions]

    def check(self, task: Task) -> None:
        if not (task.oracle and task.step_rule == "line"):
            raise ConfigError("label.method=oracle needs a built-in task, with its `oracle` and the step rule line")
