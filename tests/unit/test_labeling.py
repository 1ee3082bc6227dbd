from itertools import cycle

import pytest

from mshep_rl.generation import Completion, Sampling, deduplicate, sample_solutions
from mshep_rl.labeling import Labeling, label_solutions, warn_if_lopsided
from mshep_rl.records import Solution
from mshep_rl.tasks import Task


class Scripted:
    """A generator whose answers after each prefix are given, and repeat. A `!` marks one that is cut off."""

    task = Task()

    def __init__(self, answers):
        self.answers = {prefix: cycle(values) for prefix, values in answers.items()}

    def generate(self, requests, sampling, advance=None):
        answers = [next(self.answers[request.prefix]) for request in requests]
        return [Completion(f"#### {answer.strip('!')}", "!" in answer, 10, 2) for answer in answers]


def solution(*steps, **fields):
    return Solution(id="1", problem="p", answer="7", steps=list(steps), **fields)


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
    assert (wrong.rollouts, right.rollouts) == ([2, 4, 0], [2, 1, 0])
    assert (wrong.sources, wrong.soft_labels) == (["early", "full", "graded"], None)
    assert (ledger.completions, ledger.paper_completions) == (7, 16)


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
        (0, {"steps": ["one"]}, "most solutions state no answer in the form `any`"),
        (20, {"correct": True}, "100% of the 20 step labels are good, because the model nearly always"),
    ],
)
def test_lopsided_labels_get_a_warning_with_the_cause(caplog, good, fields, cause):
    solutions = [solution("#### 1").model_copy(update=fields)]
    warn_if_lopsided([True] * good + [False] * (20 - good), "step labels", solutions, Task())
    assert cause in caplog.text


def test_mixed_labels_get_no_warning(caplog):
    warn_if_lopsided([True, False, False], "step labels", [solution("a")], Task())
    assert not caplog.records
