"""The method `consensus`."""

import pytest

import mshep_rl
from mshep_rl.errors import ConfigError
from mshep_rl.labeling import Label, label_solutions
from tests.unit.labeling.fakes import Scripted, solution


def test_it_keeps_the_first_methods_labels_where_the_second_names_the_same_first_bad_step():
    rows = [solution("a", "#### 0"), solution("b", "#### 0")]
    settings = Label(method="consensus", consensus=["monte_carlo", "outcome"], strategy="exact", n=2)
    (kept,), ledger = label_solutions(Scripted({"a\n": "0", "b\n": "7"}), rows, settings)
    assert (kept.steps[0], kept.rollouts) == ("a", [2, 0])
    assert (ledger.solutions, ledger.dropped_solutions, ledger.own["disputed_solutions"]) == (2, 1, 1)


def test_the_second_method_is_not_troubled_by_a_problem_that_the_first_left_out():
    settings = Label(method="consensus", consensus=["outcome", "monte_carlo"], drop_unsolved=True)
    kept, ledger = label_solutions(Scripted({}), [solution("a", "#### 0")], settings)
    assert (kept, ledger.completions, ledger.dropped_solutions) == ([], 0, 1)


@pytest.mark.parametrize(("pair", "gives"), [(["monte_carlo", "rule"], True), (["rule", "monte_carlo"], False)])
def test_it_needs_what_either_method_needs_and_gives_what_the_first_gives(pair, gives):
    settings = Label(method="consensus", consensus=pair, strategy="paper")
    assert settings.needs_completer and settings.needs_references
    assert settings.gives_counts == settings.gives_soft_labels == gives


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"consensus": ["rule", "rule"]}, "two different"),
        ({"consensus": ["rule", "consensus"]}, "not consensus itself"),
        ({"consensus": ["rule", "outcom"]}, "unknown method outcom"),
    ],
)
def test_bad_settings_are_refused(keys, cause):
    with pytest.raises(ConfigError, match=cause):
        mshep_rl.label(None, [solution("#### 7")], "lab", **keys)
