"""Labels from a user's function."""

import pytest

import mshep_rl
from mshep_rl.config.user_code import only_reading
from mshep_rl.errors import ConfigError, UserCodeError
from mshep_rl.labeling import Label
from tests import user_code
from tests.unit.labeling.fakes import LAB_ROW, labelled_by_the_command


def test_a_function_that_takes_no_completer_needs_no_model(tmp_path):
    row = labelled_by_the_command("tests.user_code:short_steps", tmp_path)
    assert (row.labels, row.correct, row.hits) == ([False, True, False], True, None)


def test_a_users_labeller_may_ask_the_completer_and_give_soft_labels(lab_model):
    (row,) = mshep_rl.label(lab_model, [LAB_ROW], "lab", method=user_code.by_one_completion)
    assert (row.soft_labels, row.labels) == ([1, 1, 1], [True] * 3)


def test_a_labeller_that_takes_a_completer_needs_a_model():
    with pytest.raises(ConfigError, match="needs a model"):
        mshep_rl.label(None, [LAB_ROW], "lab", method=user_code.by_one_completion)


@pytest.mark.parametrize(("name", "cause"), [("crash", "oops"), ("forgets_to_return", "one finite number a step")])
def test_a_labeller_that_fails_is_named_with_the_row(name, cause):
    with pytest.raises(UserCodeError, match=f"{name} failed on a solution to problem q7 .*{cause}"):
        mshep_rl.label(None, [LAB_ROW], "lab", method=f"tests.user_code:{name}")


def test_settings_that_were_only_read_import_nothing_for_their_identity():
    with only_reading():
        settings = Label(method="no_such_module:label")
    assert settings.identity["method"] == "no_such_module:label"
