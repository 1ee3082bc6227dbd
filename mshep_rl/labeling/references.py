"""What the methods that compare a wrong solution with right ones have in common.

A problem's references are its worked solution and its right solutions.
"""

import logging
from collections.abc import Iterable, Iterator, Sequence

from mshep_rl.grading import grade
from mshep_rl.labeling.interface import Method, Models, StepLabels
from mshep_rl.labeling.ledger import Ledger
from mshep_rl.records import Problem, Solution, wording
from mshep_rl.tasks import Task

logger = logging.getLogger(__name__)

Steps = Sequence[str]
"""Steps without the whitespace around them."""


class ComparingMethod(Method):
    """A method for which a right solution is good throughout, and a wrong one's last step is bad.

    A subclass labels the other steps, in `compare`.
    """

    needs_references = True
    needs_grades = True

    def compare(self, solutions: Sequence[Steps], references: Sequence[Steps], ledger: Ledger) -> list[list[bool]]:
        """Returns a label for each of the given steps, which are the non-final ones of the wrong solutions."""
        raise NotImplementedError

    def label_problem(self, solutions: Sequence[Solution], models: Models, ledger: Ledger) -> list[StepLabels]:
        references = _references_of(solutions, models.task)
        if solutions and not references:
            ledger.own["problems_without_references"] += 1
        wrong = [_stripped(solution.steps[:-1]) for solution in solutions if not solution.correct]
        compared = iter(self.compare(wrong, references, ledger))
        labels = []
        for solution in solutions:
            earlier = [True] * (len(solution.steps) - 1) if solution.correct else next(compared)
            last = [bool(solution.correct)] if solution.steps else []
            labels.append(StepLabels(earlier + last))
        return labels

    def warn(self, ledger: Ledger) -> None:
        lacking = ledger.own["problems_without_references"]
        if lacking:
            logger.warning(
                f"{lacking} of {ledger.problems} problems have no right solution to compare with, so all their steps "
                "are labelled bad. Give worked solutions as references=SOURCE, or set drop_unsolved=true."
            )


def with_worked_solutions(solutions: Iterable[Solution], problems: Iterable[Problem]) -> Iterator[Solution]:
    """Yields each solution with the worked solution of the problem that has the same wording."""
    by_wording = {wording(problem.problem): problem.solution for problem in problems if problem.solution}
    count = lacking = 0
    for row in solutions:
        worked = row.solution or by_wording.get(wording(row.problem))
        count += 1
        lacking += not worked
        yield row.model_copy(update={"solution": worked}) if worked else row
    if lacking:
        logger.warning("The references have no worked solution for %d of the %d solutions.", lacking, count)


def _references_of(graded: Sequence[Solution], task: Task) -> list[Steps]:
    """Returns the steps of each right solution, and of the worked solution unless its answer is wrong."""
    references = [_stripped(row.steps) for row in graded if row.correct]
    gold_answers = {row.solution: row.answer for row in graded if row.solution}
    for worked, gold in gold_answers.items():
        if task.checker or not gold or grade(worked, gold):
            references.append(_stripped(task.split(worked)))
    return references


def _stripped(steps: Iterable[str]) -> Steps:
    return [step.strip() for step in steps]
