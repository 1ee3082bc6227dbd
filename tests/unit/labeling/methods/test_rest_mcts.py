"""The method `rest_mcts`."""

import pytest

from mshep_rl.labeling import Label, label_solutions
from mshep_rl.labeling.methods.rest_mcts import quality_values
from tests.unit.labeling.fakes import solution


def test_a_right_solutions_value_rises_evenly_to_one():
    assert quality_values([True] * 3, [2, 1, 0]) == pytest.approx([1 / 3, 2 / 3, 1])


def test_each_step_takes_the_shortest_way_on_to_a_right_answer():
    rows = [solution("a", "b", "c", "#### 7"), solution("a", "b", "x", "#### 0"), solution("a", "y", "#### 7")]
    (long, wrong, short), _ = label_solutions(None, rows, Label(method="rest_mcts"))
    assert short.soft_labels == pytest.approx([1 / 3, 2 / 3, 1])
    assert long.soft_labels == pytest.approx([1 / 3, 5 / 9, 7 / 9, 1])  # Its first step has the shorter way on.
    assert wrong.labels == [True, True, False, False]
    assert wrong.soft_labels == pytest.approx([1 / 3, 5 / 9, 11 / 27, 17 / 81])  # Each takes off (1 − v) / 3, as at b.


def test_a_solution_that_runs_on_past_a_right_answer_loses_value():
    rows = [solution("a", "#### 7"), solution("a", "#### 7", "b", "#### 8", correct=False)]
    (_, wrong), _ = label_solutions(None, rows, Label(method="rest_mcts"))
    assert wrong.soft_labels == [0.5, 0.75, 0.625, 0.4375]
