"""The methods that label one problem's solutions in one go. Each returns, for each solution, its new fields."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from mshep_rl.config import user_code
from mshep_rl.errors import DataError
from mshep_rl.labeling.built_in import BUILT_IN
from mshep_rl.labeling.ledger import Ledger
from mshep_rl.labeling.models import Models
from mshep_rl.labeling.nli import by_entailment
from mshep_rl.labeling.references import references_of
from mshep_rl.labeling.rest_mcts import value_targets
from mshep_rl.labeling.rule import by_results
from mshep_rl.labeling.settings import Labeling
from mshep_rl.records import Solution
from mshep_rl.runtime import time_limit

Fields = dict[str, Any]
Steps = Sequence[Sequence[str]]


def label_fields(graded: Sequence[Solution], models: Models, labeling: Labeling, ledger: Ledger) -> list[Fields]:
    method = labeling.method
    if user_code.is_function_name(method):
        return [_users_labels(labeling, row, models) for row in graded]
    if method in BUILT_IN:
        return [{"labels": BUILT_IN[method](row, models.task)} for row in graded]
    if ungraded := [row for row in graded if row.correct is None]:
        raise DataError(f"the method {method} needs `correct` or a gold answer, and problem {ungraded[0].id} has none")
    if method == "rest_mcts":
        return value_targets(graded)
    if method == "rule":
        return _against_references(by_results, graded, models, ledger)
    assert models.nli
    before = models.nli.long_pairs
    fields = _against_references(partial(by_entailment, models.nli.entails), graded, models, ledger)
    ledger.long_nli_pairs = models.nli.long_pairs - before
    return fields


def _against_references(
    compare: Callable[[Steps, Steps], list[list[bool]]], graded: Sequence[Solution], models: Models, ledger: Ledger
) -> list[Fields]:
    """A right solution is good throughout, and a wrong one's last step is bad."""
    references = references_of(graded, models.task)
    ledger.problems_without_references = int(bool(graded) and not references)
    compared = iter(compare([[s.strip() for s in row.steps[:-1]] for row in graded if not row.correct], references))
    labels = [[True] * len(row.steps) if row.correct else [*next(compared), False][: len(row.steps)] for row in graded]
    return [{"labels": own} for own in labels]


def _users_labels(labeling: Labeling, solution: Solution, models: Models) -> Fields:
    """Returns the function's values as soft labels, and as hard ones that are good from a half up."""
    if not solution.steps:
        return {"labels": [], "soft_labels": []}
    function = user_code.find(labeling.method)
    options = {"completer": models.completer} if labeling.needs_completer else {}
    count = len(solution.steps)
    with user_code.blame(labeling.method, f"a solution to problem {solution.id} ({solution.problem[:60]!r})"):
        values = user_code.one_number_a_step(time_limit.call(labeling.method, function, solution, **options), count)
        if not all(0 <= value <= 1 for value in values):
            raise ValueError(f"a label must be True, False or a number from 0 to 1, but it returned {values}")
    return {"labels": [value >= 0.5 for value in values], "soft_labels": values}
