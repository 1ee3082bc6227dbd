"""A scorer that the user wrote."""

import pytest

import mshep_rl
from mshep_rl.errors import UserCodeError
from mshep_rl.scoring.loading import load_scorer

NAME = "tests.user_code:minus_length"
ITEMS = [("p", ["ab\n", "c"]), ("q", [])]


def test_an_orm_that_scores_every_step_gives_its_last_score():
    assert load_scorer(NAME, "orm").score(ITEMS[:1]) == [[-1]]


def test_an_orm_may_return_one_number_and_is_asked_about_a_solution_with_no_steps():
    assert load_scorer(lambda problem, steps: len(steps), "orm").score(ITEMS) == [[2], [0]]


@pytest.mark.parametrize("result", [None, [1.0], [1.0, float("nan")], [1.0, None], ["1", "2"], "12", 0.5])
def test_a_result_that_is_not_one_number_a_step_is_named_with_the_row(result):
    def mine(problem, steps):
        return result

    with pytest.raises(UserCodeError, match=r"mine failed on the problem 'p'.*one finite number a step"):
        mshep_rl.load_scorer(mine).score(ITEMS)
