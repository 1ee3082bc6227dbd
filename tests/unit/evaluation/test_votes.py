"""How a vote groups answers."""

import random
from itertools import combinations

import pytest

from mshep_rl.evaluation import grouping, pools_of
from mshep_rl.grading import grade_answer
from mshep_rl.records import Solution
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
    return grouping.MathsVotes().cast(answers)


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
    monkeypatch.setattr(grouping, "judge", lambda *pair: compared.append(pair) or grade_answer(*pair))
    answers = [f"({a}, \\frac{{\\pi}}{{{b}}})" for a, b in combinations(range(11, 40), 2)]
    assert len(set(votes(answers))) == len(answers) and len(compared) < len(answers) / 10


def test_a_time_out_is_counted(caplog):
    rows = [Solution(id="1", problem="?", answer="1", correct=False, steps=[f"\\boxed{{{a}}}"]) for a in ("9^{9^9}", 2)]
    assert pools_of(rows * 2, Task(), [])[0].votes == [0, 1, 0, 1]
    assert "timed out 1 times in grouping" in caplog.text
