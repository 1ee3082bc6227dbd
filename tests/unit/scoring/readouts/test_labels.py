"""The paper's readout, with three classes. test_model.py holds its scores to plain transformers."""

import pytest
from pydantic import ValidationError

from mshep_rl.training import PrmTraining
from mshep_rl.training.preparation import step_targets
from tests.unit.scoring.fakes import solution


def test_ratings_are_the_targets_of_three_classes():
    row = solution(labels=[True, False, True], ratings=[0, -1, 1])
    assert step_targets(row, PrmTraining(labels="three")) == {0: (0, 0, 1), 1: (0, 1, 0), 2: (1, 0, 0)}


def test_a_neutral_token_needs_three_classes():
    with pytest.raises(ValidationError, match=r"encoding\.neutral is for a PRM with labels=three"):
        PrmTraining(encoding={"neutral": "="})
