"""How a vote groups answers: by the grader for maths, and under a checker that says only True or False."""

import random
from itertools import combinations

import pytest

from mshep_rl.evaluation import voting
from mshep_rl.evaluation.verification import pools_of, verify
from mshep_rl.grading import grade_answer
from mshep_rl.records import Problem, Solution
from mshep_rl.tasks import Task

GROUPS = [
    ["0.5", "1/2", "\\frac{1}{2}", "x = 0.5", "\\log_4 2"],
    ["\\sqrt{8}", "2\\sqrt{2}", "2^{3/2}"],
    ["1,200", "1200", "1.2 \\times 10^3"],
    ["(x+1)^2", "x^2 + 2x + 1"],
    ["y = 3x - 7", "3x - y - 7 = 0"],
    ["x > 2", "(2, \\infty)"],
    ["(0,9) \\setminus \\{4\\}", "(0,4) \\cup (4,9)"],
    ["\\pm 3", "3, -3", "-3, 3"],
    ["(1, 6)"],
    ["(6, 1)"],
    ["35\\%", "0.35"],
    ["\\text{Evelyn}", "evelyn"],
    ["C", "\\text{(C)}", "C. 9"],
    ["-0.5"],
    ["0", "\\sin(\\pi)"],
    ["2 dozen", "24"],
    ["7 cm"],
    ["7 m"],
    ["7", "7.0", "seven"],
    ["\\sum_{k=1}^\\infty \\frac{1}{k^2}"],
]


def votes(answers):
    return voting.MathsVotes().cast(answers)


@pytest.mark.parametrize("seed", range(5))
def test_the_groups_are_the_same_in_any_order(seed):
    answers = [answer for group in GROUPS for answer in group] * 2
    random.Random(seed).shuffle(answers)
    cast = votes([*answers, None])
    found = {frozenset(a for a, vote in zip(answers, cast, strict=False) if vote == k) for k in set(cast) - {None}}
    assert found == set(map(frozenset, GROUPS)) and cast[0] == 0 and cast[-1] is None


def test_a_bare_number_joins_the_only_unit():
    assert votes(["5", "6", "5 cm", "5 centimetres"]) == [0, 1, 0, 0]


def test_a_percentage_does_not_join_its_two_readings():
    assert votes(["0.5", "50\\%", "50", "1/2"]) == [0, 1, 2, 0]


def test_answers_that_differ_are_not_compared(monkeypatch):
    compared = []
    monkeypatch.setattr(voting, "grade_answer", lambda *pair: compared.append(pair) or grade_answer(*pair))
    answers = [f"({a}, \\frac{{\\pi}}{{{b}}})" for a, b in combinations(range(11, 40), 2)]
    assert len(set(votes(answers))) == len(answers) and len(compared) < len(answers) / 10


def test_a_time_out_is_counted(caplog):
    rows = [Solution(id="1", problem="?", answer="1", correct=False, steps=[f"\\boxed{{{a}}}"]) for a in ("9^{9^9}", 2)]
    assert pools_of(rows * 2, Task(), [])[0].votes == [0, 1, 0, 1]
    assert "timed out 1 times in grouping" in caplog.text


CALLS = []


def same_first_word(problem, response):
    CALLS.append(response)
    return response.split()[1].lower() == problem.answer.split()[0].lower()


def same_amount(problem, response):
    """An answer with no unit fits any."""
    ours, gold = response.split()[1:], problem.answer.split()
    return all(one == other for one, other in zip(ours, gold, strict=False))


def checked_pools(answers, checker=same_first_word, gold="w1"):
    rows = [Solution(id="1", problem="q", answer=gold, steps=[f"Answer: {answer}"]) for answer in answers]
    return pools_of(rows, Task(checker=f"{__name__}:{checker.__name__}"), [])


@pytest.mark.parametrize("count", [256, 1000])
def test_the_calls_grow_in_step_with_the_answers(count):
    CALLS.clear()
    (pool,) = checked_pools([f"w{k}" for k in range(count)])
    assert len(set(pool.votes)) == count and len(CALLS) < 30 * count


@pytest.mark.parametrize("word", ["a", "w1", "z"])
def test_a_majority_is_found_though_no_two_word_it_alike(word):
    """A wrong answer has 15 votes in one wording. The right one has 16, among 256."""
    answers = [f"{word} ({k})" for k in range(16)] + ["w0"] * 15 + [f"w{k}" for k in range(2, 227)]
    random.Random(0).shuffle(answers)
    assert verify(checked_pools(answers, gold=word))["self_consistency"] == 1


def test_rare_answers_that_differ_only_in_case_vote_together():
    (pool,) = checked_pools([f"{letter}{k}" for k in range(100) for letter in "wW"])
    assert pool.votes == [k // 2 for k in range(200)]


def test_an_answer_that_fits_two_others_does_not_unite_them():
    assert checked_pools(["5", "5 cm", "5 m", "6", "6 cm"], same_amount)[0].votes == [0, 1, 2, 3, 3]


PROBLEM = Problem(id="q7", problem="Capital?", answer="Paris", word="cat")


@pytest.mark.parametrize(
    ("checker", "responses", "cast"),
    [
        ("same_words", ["Answer: Rome", "Hm.\nAnswer: Paris", "answer: PARIS", "Answer: ROME", ""], [0, 1, 1, 0, None]),
        ("same_words", ["Answer: 1, 2", "Answer: 2, 1", "Answer: apple 3", "Answer: pear 3"], [0, 1, 2, 3]),
        # One vote for all the right ones would leak the gold answer.
        ("has_the_word", ["a cat", "the cat", "dog", "dog"], [0, 1, 2, 2]),
        ("first_letter", ["Pisa", "Rome", "Paris"], [0, 1, 0]),
    ],
)
def test_votes_follow_the_checker_and_never_the_gold_answer(checker, responses, cast):
    for gold in ("Paris", "Rome"):
        rows = [Solution(**PROBLEM.row() | {"answer": gold}, steps=[text] if text else []) for text in responses]
        assert pools_of(rows, Task(checker=f"tests.user_code:{checker}"), [])[0].votes == cast
