import math

import pytest

from mshep_rl.errors import RewardError
from mshep_rl.shaping import Facts, load_shaping, pay
from tests.unit.shaping.builders import SCORES, shaping, step_rewards


@pytest.mark.parametrize(
    ("name", "rewards", "terminal"),
    [
        ("paper", SCORES, 0),
        ("orm", [0] * 4, 0.25),
        ("outcome", [0] * 4, 1),
        ("clip", [0, 0, -0.3, -0.4], 1),
        ("default", [0] * 4, 1),
        ("clip-delta", [0, 0.3, -0.3, 0], 1),
        ("min-form", [0, 0, -0.0715, -0.7046], 1),
        ("progress", [0.9, -0.1, -0.6, -0.1], 1),
    ],
)
def test_the_rewards_of_the_shipped_configs(name, rewards, terminal):
    (found,) = pay(load_shaping(name), [Facts(list("abcd"), True, True, SCORES, 0.25)])
    assert (found.steps, found.terminal) == (pytest.approx(rewards, abs=1e-4), terminal)


def test_the_weight_applies_after_the_transforms_and_is_zero_without_a_step_block():
    assert step_rewards(shaping(step={"weight": 2, "transforms": [{"type": "clip"}]}), [0.25]) == [-0.5]
    assert step_rewards(load_shaping("outcome"), [0.25]) == [0]


def test_terminal_terms_add_up():
    settings = shaping(terminal={"outcome_weight": 2, "orm_weight": 0.5, "no_answer": -1})
    group = [Facts([], correct=right, answered=right, orm_score=0.5) for right in (True, False)]
    assert [rewards.terminal for rewards in pay(settings, group)] == [2.25, -0.75]


def test_a_missing_orm_score_is_an_error():
    with pytest.raises(RewardError, match="no ORM score"):
        pay(load_shaping("orm"), [Facts([], correct=True, answered=True)])


@pytest.mark.parametrize(
    ("scores", "message"),
    [
        *(([0.5, bad], "not a probability") for bad in (math.nan, math.inf)),
        ([0.5], "1 step scores for 2"),
        (None, "no step scores"),
    ],
)
def test_scores_that_give_no_reward_are_an_error(scores, message):
    with pytest.raises(RewardError, match=message):
        pay(load_shaping("clip"), [Facts(["a", "b"], True, True, scores)])


@pytest.mark.parametrize(
    "transform",
    [{"type": "center"}, {"type": "log"}, {"type": "pool", "by": "product"}, {"type": "tests.user_transforms:logit"}],
)
def test_scores_may_be_any_numbers_unless_a_transform_needs_probabilities(transform):
    assert step_rewards(shaping(step={"transforms": [{"type": "clip", "at": 0}]}), [3, -2]) == [0, -2]
    with pytest.raises(RewardError, match=f"{transform['type']} needs values from 0 to 1, and 3 is not a probability"):
        step_rewards(shaping(step={"transforms": [transform]}), [3, 0.5])
    squashed = shaping(step={"transforms": [{"type": "tests.user_transforms:halve"}, transform]})
    assert len(step_rewards(squashed, [2, 0.5])) == 2
