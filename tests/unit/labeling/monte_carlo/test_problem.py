"""How one problem's prefixes become labels, under any strategy."""

import pytest

from mshep_rl.labeling import Label, label_solutions
from mshep_rl.tasks import Task
from tests.unit.labeling.fakes import ANSWERS, SOLUTIONS, Scripted, solution


@pytest.mark.parametrize("strategy", ["paper", "exact", "fast"])
def test_a_prefix_that_is_too_long_is_never_labelled_bad(strategy):
    rows = [solution("a", "long", "#### 0", labels=[False] * 3), solution("a", "#### 0")]
    (long, short), ledger = label_solutions(Scripted({"a\n": "7"}), rows, Label(strategy=strategy))
    assert (long.labels, long.too_long, short.labels, ledger.too_long_solutions) == (None, True, [True, False], 1)


@pytest.mark.parametrize("drop", [False, True])
def test_unsolved_problems_are_counted_and_can_be_dropped(drop):
    rows = [solution("a", "#### 0"), solution("b", "#### 0", id="2")]
    labelled, ledger = label_solutions(
        Scripted({"a\n": "0", "b\n": "7"}), rows, Label(strategy="exact", drop_unsolved=drop)
    )
    assert (ledger.unsolved_problems, ledger.dropped_solutions) == (1, drop)
    assert [row.id for row in labelled] == ["1", "2"][drop:]


def test_a_stripped_step_is_continued_as_its_rule_would_have_ended_it():
    completer = Scripted({"a\n\n": "7"})
    completer.task = Task(step_rule="paragraph")
    assert label_solutions(completer, [solution("a", "#### 7")], Label(strategy="exact"))[0][0].labels == [
        True,
        True,
    ]


def test_duplicates_do_not_inflate_the_baseline():
    _, ledger = label_solutions(Scripted(ANSWERS), SOLUTIONS * 3, Label(n=4))
    assert ledger.paper_completions == 16


def test_solutions_of_one_step_or_none_need_no_completion():
    (one, none), ledger = label_solutions(Scripted({}), [solution("#### 7"), solution()], Label())
    assert (one.labels, none.labels, ledger.completions) == ([True], [], 0)
