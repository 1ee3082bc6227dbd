"""How a vote groups answers under a checker that says only True or False."""

import random

import pytest

from mshep_rl.evaluation import pools_of, verify
from mshep_rl.records import Solution
from mshep_rl.tasks import Task

CALLS = []


def same_first_word(problem, response):
    CALLS.append(response)
    return response.split()[1].lower() == problem.answer.split()[0].lower()


def same_amount(problem, response):
    """An answer with no unit fits any."""
    ours, gold = response.split()[1:], problem.answer.split()
    return all(one == other for one, other in zip(ours, gold, strict=False))


def pools(answers, checker=same_first_word, gold="w1"):
    rows = [Solution(id="1", problem="q", answer=gold, steps=[f"Answer: {answer}"]) for answer in answers]
    return pools_of(rows, Task(checker=f"{__name__}:{checker.__name__}"), [])


@pytest.mark.parametrize("count", [256, 1000])
def test_the_calls_grow_in_step_with_the_answers(count):
    CALLS.clear()
    (pool,) = pools([f"w{k}" for k in range(count)])
    assert len(set(pool.votes)) == count and len(CALLS) < 30 * count


@pytest.mark.parametrize("word", ["a", "w1", "z"])
def test_a_majority_is_found_though_no_two_word_it_alike(word):
    """A wrong answer has 15 votes in one wording. The right one has 16, among 256."""
    answers = [f"{word} ({k})" for k in range(16)] + ["w0"] * 15 + [f"w{k}" for k in range(2, 227)]
    random.Random(0).shuffle(answers)
    assert verify(pools(answers, gold=word))["self_consistency"] == 1


def test_rare_answers_that_differ_only_in_case_vote_together():
    (pool,) = pools([f"{letter}{k}" for k in range(100) for letter in "wW"])
    assert pool.votes == [k // 2 for k in range(200)]


def test_an_answer_that_fits_two_others_does_not_unite_them():
    assert pools(["5", "5 cm", "5 m", "6", "6 cm"], same_amount)[0].votes == [0, 1, 2, 3, 3]
