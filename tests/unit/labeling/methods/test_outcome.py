"""The method `outcome`."""

import pytest

from mshep_rl.errors import DataError
from mshep_rl.labeling import Label, label_solutions
from tests.unit.labeling.fakes import labelled_by_the_command, solution


def test_every_step_gets_the_verdict_on_the_answer_with_no_model(tmp_path):
    row = labelled_by_the_command("outcome", tmp_path)
    assert (row.labels, row.correct, row.hits) == ([True] * 3, True, None)


def test_a_solution_that_cannot_be_graded_is_refused():
    with pytest.raises(DataError, match="outcome needs `correct` or a gold answer"):
        label_solutions(None, [solution("#### 7", answer=None)], Label(method="outcome"))
