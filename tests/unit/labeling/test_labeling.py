from itertools import cycle

import pytest

from mshep_rl.generation import Completion, Sampling, deduplicate, sample_solutions
from mshep_rl.labeling import Labeling, label_problems, label_solutions, warn_if_lopsided
from mshep_rl.records import Solution
from mshep_rl.tasks import Task


class Scripted:
    """A generator whose answers after each prefix are given, and repeat. A `!` marks one that is cut off.

    Any other prefix is too long for it.
    """

    task = Task()

    def __init__(self, answers):
        self.answers = {prefix: cycle(values) for prefix, values in answers.items()}
        self.rounds = []

    def generate(self, requests, sampling, advance=None):
        self.rounds.append(sum(request.n for request in requests))
        return [
            [
                self._completion(next(self.answers[request.prefix]))
                for _ in range(request.n * (request.prefix in self.answers))
            ]
            for request in requests
        ]

    def _completion(self, answer):
        steps, newline, value = answer.rpartition("\n")
        return Completion(f"{steps}{newline}#### {value.strip('!')}", "length" if "!" in answer else "end", 10, 2)


def solution(*steps, **fields):
    return Solution(**{"id": "1", "problem": "p", "answer": "7", "steps": list(steps)} | fields)


ANSWERS = {"a\n": ["0", "7", "7", "7"], "a\nb\n": ["0", "7!", "0", "0"], "a\nc\n": ["7"]}
SOLUTIONS = [solution("a\n", "b\n", "#### 0", mine=1), solution("a", "c", "#### 7")]


def test_the_papers_way_draws_n_for_every_step_but_the_last():
    (wrong, right), ledger = label_solutions(Scripted(ANSWERS), SOLUTIONS, Labeling(n=4, strategy="paper"))
    assert (wrong.hits, wrong.rollouts, wrong.sources) == ([3, 0, 0], [4, 4, 0], ["full", "full", "graded"])
    assert (wrong.labels, wrong.soft_labels, wrong.correct) == ([True, False, False], [0.75, 0, 0], False)
    assert (right.labels, right.soft_labels, right.correct) == ([True, True, True], [0.75, 1, 1], True)
    assert (wrong.n_rollouts, wrong.mine) == (4, 1)
    assert (ledger.completions, ledger.paper_completions, ledger.generated_tokens) == (16, 16, 32)
    assert ledger.cut_off_completions == 1


def test_exact_gives_the_same_hard_labels_for_less_and_no_soft_ones():
    by_paper, _ = label_solutions(Scripted(ANSWERS), SOLUTIONS, Labeling(n=4, strategy="paper"))
    (wrong, right), ledger = label_solutions(Scripted(ANSWERS), by_paper, Labeling(n=4, strategy="exact"))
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
    _, ledger = label_solutions(Scripted({"a\n": "7"}), rows, Labeling(strategy=strategy, share=share))
    assert ledger.completions == completions


def test_fast_takes_a_right_solution_for_a_witness_and_all_after_a_bad_step_for_bad():
    rows = [solution("a", "b", "c", "d", "#### 0"), solution("a", "e", "#### 7")]
    (wrong, right), ledger = label_solutions(Scripted({"a\nb\n": "0"}), rows, Labeling(n=4, strategy="fast"))
    assert (wrong.labels, wrong.rollouts) == ([True, False, False, False, False], [0, 4, 0, 0, 0])
    assert wrong.sources == ["inferred", "full", "inferred", "inferred", "graded"]
    assert (right.labels, right.sources, right.soft_labels) == ([True] * 3, ["inferred", "inferred", "graded"], None)
    assert (ledger.completions, ledger.inferred_labels, ledger.report()["saving"]) == (4, 5, 6)


def test_fast_takes_a_rollout_for_a_witness_of_each_prefix_that_it_passes():
    (row,), ledger = label_solutions(
        Scripted({"a\nb\n": ["c\n7"]}), [solution("a", "b", "c", "#### 0")], Labeling(strategy="fast")
    )
    assert (row.labels, ledger.completions) == ([True, True, True, False], 1)
    assert row.sources == ["inferred", "early", "inferred", "graded"]


@pytest.mark.parametrize("first_bad", [0, 1, 17, 62, 63])
def test_fast_finds_the_first_bad_step_in_few_probes(first_bad):
    steps = [f"s{k}\n" for k in range(63)]
    answers = {"".join(steps[: k + 1]): "7" if k < first_bad else "0" for k in range(63)}
    (row,), _ = label_solutions(Scripted(answers), [solution(*steps, "#### 0")], Labeling(n=2, strategy="fast"))
    assert row.labels == [k < first_bad for k in range(64)]
    assert sum(map(bool, row.rollouts)) <= 10


def test_stopping_early_keeps_the_rounds_full_and_the_problems_in_order():
    rows = [solution("hard" if k % 5 == 0 else "easy", "#### 0", id=str(k)) for k in range(200)]
    completer = Scripted({"hard\n": "0", "easy\n": "7"})
    labelled, _ = label_solutions(completer, rows, Labeling(strategy="exact", batch_size=2))
    assert [(row.id, row.labels[0]) for row in labelled] == [(str(k), k % 5 > 0) for k in range(200)]
    assert set(completer.rounds[:-8]) == {16}


@pytest.mark.parametrize("strategy", ["paper", "exact", "fast"])
def test_a_prefix_that_is_too_long_is_never_labelled_bad(strategy):
    rows = [solution("a", "long", "#### 0", labels=[False] * 3), solution("a", "#### 0")]
    (long, short), ledger = label_solutions(Scripted({"a\n": "7"}), rows, Labeling(strategy=strategy))
    assert (long.labels, long.too_long, short.labels, ledger.too_long_solutions) == (None, True, [True, False], 1)


@pytest.mark.parametrize("drop", [False, True])
def test_unsolved_problems_are_counted_and_can_be_dropped(drop):
    rows = [solution("a", "#### 0"), solution("b", "#### 0", id="2")]
    labelled, ledger = label_solutions(
        Scripted({"a\n": "0", "b\n": "7"}), rows, Labeling(strategy="exact", drop_unsolved=drop)
    )
    assert (ledger.unsolved_problems, ledger.dropped_solutions) == (1, drop)
    assert [row.id for row in labelled] == ["1", "2"][drop:]


def test_a_stripped_step_is_continued_as_its_rule_would_have_ended_it():
    completer = Scripted({"a\n\n": "7"})
    completer.task = Task(step_rule="paragraph")
    assert label_solutions(completer, [solution("a", "#### 7")], Labeling(strategy="exact"))[0][0].labels == [
        True,
        True,
    ]


def test_duplicates_do_not_inflate_the_baseline():
    _, ledger = label_solutions(Scripted(ANSWERS), SOLUTIONS * 3, Labeling(n=4))
    assert ledger.paper_completions == 16


def test_solutions_of_one_step_or_none_need_no_completion():
    (one, none), ledger = label_solutions(Scripted({}), [solution("#### 7"), solution()], Labeling())
    assert (one.labels, none.labels, ledger.completions) == ([True], [], 0)


def test_sampling_grades_and_forgets_what_was_known_of_an_older_solution():
    old = solution("x", "y", labels=[True, False], score=0.5, mine=1)
    sampled = sample_solutions(Scripted({"": ["7", "7", "0", "7!"]}), [old], 4, Sampling())
    assert [row.correct for row in sampled] == [True, True, False, False]
    assert (sampled[0].labels, sampled[0].score, sampled[0].mine) == (None, None, 1)
    assert len(deduplicate(sampled)) == 3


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


@pytest.mark.parametrize("strategy", ["paper", "exact", "fast"])
def test_progress_adds_up_to_the_steps_and_weighs_early_rounds_more_if_the_completer_remembers(strategy):
    class Reporting(Scripted):
        def generate(self, requests, sampling, advance=None):
            advance(sum(request.n for request in requests))
            return super().generate(requests, sampling)

    problems, firsts = [SOLUTIONS, [solution("too long\n", "#### 0", id="2")], [solution("#### 7", id="3")]], []
    for remembers in (False, True):
        completer, amounts = Reporting(ANSWERS), []
        completer.remembers = remembers
        list(label_problems(completer, problems, Labeling(n=4, strategy=strategy), advance=amounts.append))
        assert sum(amounts) == pytest.approx(9) and min(amounts) > -1e-9
        firsts.append(amounts[1])  # After the problem that needs no completion.
    assert firsts[0] == firsts[1] == 8 if strategy == "paper" else firsts[0] < firsts[1] < 8
