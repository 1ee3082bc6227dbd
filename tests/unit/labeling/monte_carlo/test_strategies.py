"""The strategies `paper`, `exact` and `fast`, and the check of right solutions."""

import pytest

from mshep_rl.labeling import Label, label_solutions
from mshep_rl.labeling.warnings import warn_of_ledger
from tests.unit.labeling.fakes import ANSWERS, SOLUTIONS, Scripted, solution


def test_the_papers_way_draws_n_for_every_step_but_the_last():
    (wrong, right), ledger = label_solutions(Scripted(ANSWERS), SOLUTIONS, Label(n=4, strategy="paper"))
    assert (wrong.hits, wrong.rollouts, wrong.sources) == ([3, 0, 0], [4, 4, 0], ["full", "full", "graded"])
    assert (wrong.labels, wrong.soft_labels, wrong.correct) == ([True, False, False], [0.75, 0, 0], False)
    assert (right.labels, right.soft_labels, right.correct) == ([True, True, True], [0.75, 1, 1], True)
    assert (wrong.n_rollouts, wrong.mine) == (4, 1)
    assert (ledger.completions, ledger.paper_completions, ledger.generated_tokens) == (16, 16, 32)
    assert ledger.cut_off_completions == 1


def test_exact_gives_the_same_hard_labels_for_less_and_no_soft_ones():
    by_paper, _ = label_solutions(Scripted(ANSWERS), SOLUTIONS, Label(n=4, strategy="paper"))
    (wrong, right), ledger = label_solutions(Scripted(ANSWERS), by_paper, Label(n=4, strategy="exact"))
    assert [wrong.labels, right.labels] == [row.labels for row in by_paper]
    assert (wrong.rollouts, right.rollouts) == ([2, 4, 0], [1, 1, 0])
    assert (wrong.sources, wrong.soft_labels) == (["early", "full", "graded"], None)
    assert (ledger.completions, ledger.paper_completions) == (8, 16)


@pytest.mark.parametrize(
    ("strategy", "share", "completions"),
    [("exact", None, 2), ("exact", True, 1), ("fast", None, 1), ("fast", False, 2)],
)
def test_exact_shares_no_prefix_unless_told_to_and_fast_does(strategy, share, completions):
    rows = [solution("a", f"#### {k}") for k in "12"]
    _, ledger = label_solutions(Scripted({"a\n": "7"}), rows, Label(strategy=strategy, share=share))
    assert ledger.completions == completions


def test_fast_takes_a_right_solution_for_a_witness_and_all_after_a_bad_step_for_bad():
    rows = [solution("a", "b", "c", "d", "#### 0"), solution("a", "e", "#### 7")]
    (wrong, right), ledger = label_solutions(Scripted({"a\nb\n": "0"}), rows, Label(n=4, strategy="fast"))
    assert (wrong.labels, wrong.rollouts) == ([True, False, False, False, False], [0, 4, 0, 0, 0])
    assert wrong.sources == ["inferred", "full", "inferred", "inferred", "graded"]
    assert (right.labels, right.sources, right.soft_labels) == ([True] * 3, ["inferred", "inferred", "graded"], None)
    assert (ledger.completions, ledger.inferred_labels, ledger.report()["saving"]) == (4, 5, 6)


def test_fast_takes_a_rollout_for_a_witness_of_each_prefix_that_it_passes():
    (row,), ledger = label_solutions(
        Scripted({"a\nb\n": ["c\n7"]}), [solution("a", "b", "c", "#### 0")], Label(strategy="fast")
    )
    assert (row.labels, ledger.completions) == ([True, True, True, False], 1)
    assert row.sources == ["inferred", "early", "inferred", "graded"]


@pytest.mark.parametrize("first_bad", [0, 1, 17, 62, 63])
def test_fast_finds_the_first_bad_step_in_few_probes(first_bad):
    steps = [f"s{k}\n" for k in range(63)]
    answers = {"".join(steps[: k + 1]): "7" if k < first_bad else "0" for k in range(63)}
    (row,), _ = label_solutions(Scripted(answers), [solution(*steps, "#### 0")], Label(n=2, strategy="fast"))
    assert row.labels == [k < first_bad for k in range(64)]
    assert sum(map(bool, row.rollouts)) <= 10


def test_a_checked_solution_marks_no_other_solutions_prefix_as_good():
    rows = [solution("a", "#### 7"), solution("a", "#### 8")]
    labelled, _ = label_solutions(Scripted({"a\n": "0"}), rows, Label(strategy="fast", check_share=1))
    assert [row.labels for row in labelled] == [[False, True], [False, False]]


@pytest.mark.parametrize("strategy", ["fast", "adaptive"])
def test_checked_right_solutions_get_their_true_labels_and_the_finding_is_reported(strategy, caplog):
    rows = [solution("a", "lucky" if k % 2 else "b", "#### 7", id=str(k)) for k in range(400)]
    settings = Label(n=2, strategy=strategy, check_share=0.25, adaptive={"keep_rollouts": 0})
    labelled, ledger = label_solutions(Scripted({"a\n": "7", "a\nb\n": "7", "a\nlucky\n": "0"}), rows, settings)
    checked = [row for row in labelled if any(row.rollouts)]
    assert 70 < len(checked) == ledger.own["checked_solutions"] < 130
    assert all(row.labels == [True, "lucky" not in row.steps, True] for row in checked)
    assert ledger.own["faulty_solutions"] == sum(not all(row.labels) for row in labelled) > 30
    warn_of_ledger(ledger, settings)
    assert f"Of {len(checked)} right solutions that were checked" in caplog.text
