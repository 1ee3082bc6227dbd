import math

import pytest

from mshep_rl import config
from mshep_rl.errors import ConfigError, RewardError
from mshep_rl.shaping import Shaping, load_shaping, step_rewards, terminal_reward, token_rewards

SCORES = [0.9, 0.8, 0.2, 0.1]


def shaping(**values):
    return config.validate(Shaping, values, "test")


@pytest.mark.parametrize(
    ("transforms", "rewards"),
    [
        ([], SCORES),
        (["center"], [0.8, 0.6, -0.6, -0.8]),
        (["log"], [-0.105, -0.223, -1.609, -2.303]),
        (["threshold"], [1, 1, -1, -1]),
        (["clip"], [0, 0, -0.3, -0.4]),
        (["progress"], [0.9, -0.1, -0.6, -0.1]),
        (["mean"], [0.225, 0.2, 0.05, 0.025]),
        (["clip", "mean"], [0, 0, -0.075, -0.1]),
    ],
)
def test_transforms(transforms, rewards):
    step = shaping(step={"transforms": [{"type": name} for name in transforms]}).step
    assert step_rewards(step, SCORES) == pytest.approx(rewards, abs=1e-3)
    assert step_rewards(step, []) == []


def test_the_weight_applies_after_the_transforms_and_is_zero_without_a_step_block():
    assert step_rewards(shaping(step={"weight": 2, "transforms": [{"type": "clip"}]}).step, [0.25]) == [-0.5]
    assert step_rewards(load_shaping("outcome").step, [0.25]) == [0]


def test_terminal_terms_add_up():
    terminal = shaping(terminal={"outcome_weight": 2, "orm_weight": 0.5, "no_answer": -1}).terminal
    assert terminal_reward(terminal, correct=True, answered=True, orm_score=0.5) == 2.25
    assert terminal_reward(terminal, correct=False, answered=False, orm_score=0.5) == -0.75
    with pytest.raises(RewardError, match="no ORM score"):
        terminal_reward(terminal, correct=True, answered=True, orm_score=None)


def test_rewards_land_on_step_ends_and_add_up_within_a_token():
    assert token_rewards([1, 2, 4], [1, 1, 3], 4) == [0, 3, 0, 4]


@pytest.mark.parametrize(("rewards", "ends"), [([1], [0, 1]), ([1], [2]), ([1], [-1])])
def test_a_reward_with_no_place_is_an_error(rewards, ends):
    with pytest.raises(RewardError):
        token_rewards(rewards, ends, 2)


@pytest.mark.parametrize("score", [math.nan, math.inf, -0.1, 1.5])
def test_a_score_that_is_no_probability_is_an_error(score):
    with pytest.raises(RewardError, match="not a probability"):
        step_rewards(load_shaping("clip").step, [0.5, score])


def test_an_unknown_transform_is_named():
    with pytest.raises(ConfigError, match="clipp"):
        shaping(step={"transforms": [{"type": "clipp"}]})
