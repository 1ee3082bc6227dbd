"""The strategy `adaptive`."""

import random

import pytest

from mshep_rl.errors import DataError
from mshep_rl.generation import deduplicate
from mshep_rl.labeling import Label, label_solutions
from mshep_rl.labeling.monte_carlo.adaptive import misses_needed
from tests.unit.labeling.fakes import Reporting, Scripted, solution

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
