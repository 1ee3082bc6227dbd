"""The warnings that apply under any method."""

import pytest

import mshep_rl
from mshep_rl.labeling import Label
from mshep_rl.labeling.warnings import warn_if_lopsided, warn_of_settings
from mshep_rl.tasks import Task
from tests.unit.labeling.fakes import solution


def test_a_key_with_no_effect_is_named(capsys):
    mshep_rl.label(None, [solution("#### 7")], "lab", method="outcome", adaptive={"draws": 4})
    assert "`adaptive` has no effect" in capsys.readouterr().err


@pytest.mark.parametrize("keys", [{}, {"strategy": "exact"}, {"strategy": "fast"}, {"method": "outcome"}])
def test_no_strategy_warns_against_itself(keys, caplog):
    warn_of_settings(Label(**keys))
    assert not caplog.records


@pytest.mark.parametrize(
    ("good", "fields", "cause"),
    [
        (1, {"correct": False}, "95% of the 20 step labels are bad, because the model seldom reaches the gold answer"),
        (0, {"cut_off": True}, "most solutions hit the token limit"),
        (0, {"steps": ["lost"]}, "most solutions state no answer in the form `any`"),
        (20, {"correct": True}, "100% of the 20 step labels are good, because the model nearly always"),
    ],
)
def test_lopsided_labels_get_a_warning_with_the_cause(caplog, good, fields, cause):
    solutions = [solution("#### 1").model_copy(update=fields)]
    warn_if_lopsided(solutions, lambda _: [True] * good + [False] * (20 - good), "step labels", Task())
    assert cause in caplog.text


def test_mixed_labels_get_no_warning(caplog):
    warn_if_lopsided([solution("a")], lambda _: [True, False, False], "step labels", Task())
    assert not caplog.records
