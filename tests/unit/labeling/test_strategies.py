"""The strategies of Monte-Carlo labelling, and how the prefixes of one problem become labels."""

import random

import pytest

import mshep_rl
from mshep_rl.errors import ConfigError, DataError
from mshep_rl.generation import deduplicate
from mshep_rl.labeling import Label, label_solutions
from mshep_rl.labeling.strategies import misses_needed
from mshep_rl.labeling.warnings import warn_of_ledger
from mshep_rl.tasks import Task
from tests.unit.labeling.fakes import ANSWERS, SOLUTIONS, Reporting, Scripted, solution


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
    assert 70 < len(checked) == ledger.checked_solutions < 130
    assert all(row.labels == [True, "lucky" not in row.steps, True] for row in checked)
    assert ledger.faulty_solutions == sum(not all(row.labels) for row in labelled) > 30
    warn_of_ledger(ledger, settings)
    assert f"Of {len(checked)} right solutions that were checked" in caplog.text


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


RIGHT = [solution("a", f"right {k}", "#### 7") for k in range(3)]


def adaptive(n=8, **settings):
    return Label(n=n, strategy="adaptive", adaptive={"error_rate": 0.1, "keep_rollouts": 0} | settings)


@pytest.mark.parametrize(("right", "wrong", "share_left"), [(1, 3, 0.5), (6, 1, 0.9), (2, 9, 0.2), (1, 14, 0.8)])
def test_a_good_prefix_has_the_needed_misses_no_more_often_than_the_error_rate(right, wrong, share_left):
    rng, needed = random.Random(0), misses_needed(right, wrong, share_left, 0.05, 1000)
    values = [rng.betavariate(right + 1, wrong + 1) ** share_left for _ in range(20_000)]
    at_the_count, at_one_fewer = (sum((1 - v) ** m for v in values) / len(values) for m in (needed, needed - 1))
    assert at_the_count <= 0.052 and at_one_fewer > 0.048


def test_an_easy_problem_takes_fewer_misses_than_a_hard_one_and_none_takes_more_than_n():
    assert (
        misses_needed(9, 1, 0.5, 0.1, 8) == 1 < misses_needed(1, 3, 0.5, 0.1, 8) < misses_needed(1, 99, 1, 0.1, 8) == 8
    )


def test_it_gives_the_labels_of_fast_for_fewer_misses():
    rows = [solution("a", "b", "c", "#### 0"), *RIGHT]
    by_fast, cost = label_solutions(Scripted({"a\nb\n": "0"}), rows, Label(strategy="fast"))
    labelled, ledger = label_solutions(Scripted({"a\nb\n": "0"}), rows, adaptive())
    assert [row.labels for row in labelled] == [row.labels for row in by_fast]
    assert (cost.completions, ledger.completions) == (8, 2)
    assert labelled[0].sources == ["inferred", "early", "inferred", "graded"]


def test_the_solve_rate_counts_the_duplicates_that_were_removed():
    rows = [*[solution("a", "b", "#### 0")] * 7, solution("a", "c", "#### 7")]
    costs = [
        label_solutions(Scripted({"a\nb\n": "0"}), own, adaptive())[1].completions for own in (rows, deduplicate(rows))
    ]
    assert costs == [misses_needed(1, 7, 1 / 3, 0.1, 8)] * 2 and costs[0] > misses_needed(1, 1, 1 / 3, 0.1, 8)


def test_a_file_of_one_solution_a_problem_keeps_its_wrong_ones_by_default():
    completer = Scripted({"": ["0", "0", "x\n7"], "a\n": "0"})
    (wrong, found), _ = label_solutions(completer, [solution("a", "#### 0")], Label(n=4))
    assert (wrong.labels, found.text, found.labels, found.from_rollout) == ([False] * 2, "x\n#### 7", [True] * 2, True)


@pytest.mark.parametrize(("copies", "completions"), [(1, 7), (5, 3), (9, 0)])
def test_a_problem_that_n_tries_have_not_solved_is_left_out_and_counted(copies, completions):
    rows = [solution("a", "#### 0", copies=copies), solution("a", "#### 7", id="2")]
    labelled, ledger = label_solutions(Scripted({"": "0"}), rows, adaptive())
    assert [row.id for row in labelled] == ["2"]
    assert (ledger.completions, ledger.unsolved_problems, ledger.dropped_solutions) == (completions, 1, 1)
    labelled, _ = label_solutions(Scripted({"a\n": "7"}), rows, adaptive(skip_unsolved=False))
    assert labelled[0].labels == [True, False]


@pytest.mark.parametrize(("from_the_start", "labels", "completions"), [("07", [[True, False]], 5), ("0", [], 4)])
def test_draws_measure_the_completers_own_solve_rate(from_the_start, labels, completions):
    completer = Scripted({"": from_the_start, "a\n": "7"})
    labelled, ledger = label_solutions(completer, [solution("a", "#### 0")], adaptive(draws=4))
    assert ([row.labels for row in labelled], ledger.completions) == (labels, completions)


def test_kept_rollouts_are_searched_and_labelled_like_any_solution():
    completer = Scripted({"b\n": ["x\n0", "y\n7"], "b\nx\n": "0", "b\nc\n": "0"})
    rows = [solution("b", "c", "#### 0"), solution("a", "#### 7")]
    labelled, ledger = label_solutions(completer, rows, adaptive(keep_rollouts=2))
    kept = {row.text: (row.labels, row.correct, row.from_rollout) for row in labelled[2:]}
    assert kept == {"b\nx\n#### 0": ([True, False, False], False, True), "b\ny\n#### 7": ([True] * 3, True, True)}
    assert (ledger.kept_rollouts, ledger.solutions, ledger.steps, ledger.paper_completions) == (2, 4, 11, 24)


@pytest.mark.parametrize(("suspect", "most_probes"), [(40, 2), (41, 10), (5, 10)])
def test_a_good_guide_saves_probes_and_a_bad_one_changes_no_label(suspect, most_probes):
    steps = [f"s{k}\n" for k in range(63)]
    answers = {"".join(steps[: k + 1]): "7" if k < 40 else "0" for k in range(63)}
    row = solution(*steps, "#### 0", step_scores=[0.1 if k == suspect else 0.9 for k in range(64)])
    (row,), _ = label_solutions(Scripted(answers), [row], adaptive(guided=True, skip_unsolved=False))
    assert row.labels == [k < 40 for k in range(64)]
    assert sum(map(bool, row.rollouts)) <= most_probes


def test_a_guide_needs_scores():
    with pytest.raises(DataError, match="mshep score"):
        label_solutions(Scripted({}), RIGHT, adaptive(guided=True))


def test_progress_adds_up_to_the_given_steps_whatever_is_drawn_or_kept():
    completer, amounts = Reporting({"": ["7", "x\n0"], "x\n": "0", "b\n": "0"}), []
    label_solutions(completer, [solution("b", "#### 0")], adaptive(draws=2, keep_rollouts=9), advance=amounts.append)
    assert sum(amounts) == pytest.approx(2) and min(amounts) > -1e-9


def test_the_default_is_the_cheapest_labelling_that_kept_the_prms_quality():
    default = Label()
    assert (default.strategy, default.adaptive.error_rate, default.adaptive.keep_rollouts) == ("adaptive", 0.2, 4)


def test_check_share_is_refused_under_a_strategy_that_tests_every_solution():
    with pytest.raises(ConfigError, match="fast and adaptive"):
        mshep_rl.label(None, [solution("#### 7")], "lab", check_share=0.1, strategy="exact")


def test_its_keys_stay_in_the_identity_under_another_method_as_saved_work_has_them():
    assert Label(method="outcome").identity == Label().identity | {"method": "outcome"}


@pytest.mark.parametrize(("strategy", "needs_scores"), [("adaptive", True), ("fast", False)])
def test_only_a_guide_that_is_in_use_needs_scores(strategy, needs_scores):
    assert Label(strategy=strategy, adaptive={"guided": True}).needs_scores == needs_scores
