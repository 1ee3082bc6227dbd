from collections import defaultdict
from statistics import fmean

import pytest

from mshep_rl import lab
from mshep_rl.lab.problems import MISREAD_RATE, solve

PROBLEM = "Start 46 #1 wins 9 #2 forfeits 2 #3 times 3 ?"


TRUTH = ["#1 46 +9 = 55", "#2 55 -2 = 53", "#3 53 *3 = 59", "The answer is: 59"]


@pytest.fixture(scope="module")
def splits():
    return {split: list(lab.problems(split)) for split in ("train", "validation", "test")}


def test_the_true_solution():
    assert solve(PROBLEM) == TRUTH


def test_the_oracle_fails_every_step_from_the_first_wrong_one():
    assert lab.oracle_labels(PROBLEM, [line + "\n" for line in TRUTH]) == [True] * 4
    assert lab.oracle_labels(PROBLEM, [TRUTH[0], "#2 55 +2 = 57", *TRUTH[2:]]) == [True, False, False, False]


def test_splits_share_no_problem(splits):
    assert len(splits["test"]) == len(splits["validation"]) == 500
    texts = [row.problem for rows in splits.values() for row in rows]
    assert len(set(texts)) == len(texts)


def test_demonstrations_misread_verbs_at_the_planted_rates(splits):
    flips = defaultdict(list)
    for row in splits["train"]:
        for verb, shown, true in zip(
            row.problem.split()[3::3], row.solution.split("\n"), solve(row.problem), strict=False
        ):
            flips[MISREAD_RATE.get(verb, 0)].append(shown.split()[2] != true.split()[2])
    assert {rate: pytest.approx(fmean(seen), abs=0.015) for rate, seen in flips.items()} == {
        rate: rate for rate in (0, 0.05, 0.25, 0.6)
    }
