import re

import pytest

from mshep_rl import grade, lab
from mshep_rl.errors import DataError
from mshep_rl.lab.counting import CATEGORIES, plural, solve
from mshep_rl.tasks import load_task

PROBLEM = "I have four violins, two wolves, an owl, and an oboe. How many musical instruments do I have?"


TRUTH = [
    "four violins are instruments: 4",
    "two wolves are not instruments",
    "an owl is not an instrument",
    "an oboe is an instrument: 5",
    "#### 5",
]


AMOUNTS = {"a": 1, "an": 1, "two": 2, "three": 3, "four": 4, "five": 5, "six": 6}


@pytest.fixture(scope="module")
def splits():
    return {split: list(lab.problems(f"counting:{split}")) for split in ("train", "validation", "test")}


def test_the_true_solution():
    assert solve(PROBLEM) == TRUTH


def test_no_word_is_in_two_categories():
    words = [word for nouns in CATEGORIES.values() for noun in nouns for word in {noun, plural(noun)}]
    assert len(set(words)) == len(words)


def test_splits_share_no_problem(splits):
    assert len(splits["test"]) == len(splits["validation"]) == 500
    texts = [row.problem for rows in splits.values() for row in rows]
    assert len(set(texts)) == len(texts)


def test_every_demonstration_is_right(splits):
    task = load_task("counting")
    for row in splits["validation"] + splits["train"][:500]:
        nouns = CATEGORIES[re.search("How many (.*) do", row.problem)[1]]
        asked = {*nouns, *map(plural, nouns)}
        count = sum(AMOUNTS[amount] for amount, noun in re.findall(r"(\w+) (\w+)[,.]", row.problem) if noun in asked)
        assert row.answer == str(count) != "0" and grade(row.solution, row.answer)
        assert all(lab.oracle_labels(row.problem, task.split(row.solution), "counting"))


@pytest.mark.parametrize(
    ("steps", "verdicts"),
    [
        ([TRUTH[0], "two wolves are instruments: 6", TRUTH[2], "an oboe is an instrument: 7", "#### 7"], "+-+++"),
        (["four violins are instruments: 3", *TRUTH[1:]], "-++-+"),
        ([TRUTH[0], *TRUTH[2:]], "+-++"),  # It skips an item.
        ([TRUTH[0], TRUTH[1], *TRUTH[1:]], "++-+++"),  # It repeats one.
        ([TRUTH[0], "two wolfs are not instruments", *TRUTH[2:]], "+-+++"),
        ([TRUTH[0], "#### 4"], "+-"),
        ([*TRUTH[:4], "#### 6"], "++++-"),
        ([*TRUTH, "#### 5"], "+++++-"),
        ([], ""),
    ],
)
def test_a_step_is_judged_on_from_those_before_and_a_label_by_them_all(steps, verdicts):
    steps = [step + "\n" for step in steps]
    assert lab.oracle_verdicts(PROBLEM, steps, "counting") == [mark == "+" for mark in verdicts]
    assert lab.oracle_labels(PROBLEM, steps, "counting") == ["-" not in verdicts[: k + 1] for k in range(len(steps))]


@pytest.mark.parametrize("problem", ["Start 1 ?", PROBLEM.replace("owl", "ostrich")])
def test_the_oracle_refuses_other_problems(problem):
    with pytest.raises(DataError, match=r"task\.oracle=null"):
        lab.oracle_labels(problem, [], "counting")
