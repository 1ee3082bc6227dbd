"""A scorer that the user wrote, and the digest by which any scorer is known."""

import shutil

import pytest

import mshep_rl
from mshep_rl.errors import UserCodeError
from mshep_rl.lab.model import new_model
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


def test_a_reward_model_is_known_by_its_weights_and_not_by_its_folder(untrained_reward_models, tmp_path):
    original = load_scorer(untrained_reward_models["prm"]).content()
    copy = shutil.copytree(untrained_reward_models["prm"], tmp_path / "copy")
    assert load_scorer(copy).content() == original
    new_model(seed=1)[0].save_pretrained(copy)
    assert load_scorer(copy).content() != original
