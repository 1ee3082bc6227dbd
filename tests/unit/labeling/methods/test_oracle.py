"""The method `oracle`."""

import pytest

import mshep_rl
from mshep_rl.errors import ConfigError
from tests.unit.labeling.fakes import LAB_ROW, labelled_by_the_command


def test_it_gives_the_true_labels_with_no_model(tmp_path):
    row = labelled_by_the_command("oracle", tmp_path)
    assert (row.labels, row.correct, row.hits) == ([True, False, False], True, None)


def test_a_task_with_no_oracle_is_refused():
    with pytest.raises(ConfigError, match="needs a built-in task"):
        mshep_rl.label(None, [LAB_ROW], "gsm8k", method="oracle")
