import math

import numpy as np
import pytest

import mshep_rl
from mshep_rl.errors import ConfigError, RewardError
from mshep_rl.lab.model import new_tokenizer
from mshep_rl.shaping import Facts, load_shaping, pay
from mshep_rl.shaping.advantages import returns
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


def test_token_rewards_uses_blame_by_default_and_weighs_steps_by_their_tokens():
    tokenizer = new_tokenizer()
    ids = [*tokenizer.encode("#1\n#2 1 1\n#3", add_special_tokens=False), tokenizer.eos_token_id]
    wrong, right = mshep_rl.token_rewards(tokenizer, [ids] * 2, [[0.9, 0.2, 0.9]] * 2, correct=[False, True])
    assert returns(wrong.tolist()) == pytest.approx([0, 0, -0.2, -0.2, -0.2, -0.2, 0.4, 0.4], abs=1e-6)
    assert right.tolist() == [0] * 7 + [1]
    with pytest.raises(ConfigError, match="needs `correct`"):
        mshep_rl.token_rewards(tokenizer, [ids], [[0.9, 0.2, 0.9]])


def test_token_rewards_fall_on_each_steps_last_token_however_the_ids_are_padded():
    tokenizer = new_tokenizer()
    ids = [*tokenizer.encode("#1 1\n#2", add_special_tokens=False), tokenizer.eos_token_id]
    scores, expected = [[0.2, 0.1]] * 2, [0, 0, -0.3, 0, 1 - 0.4]
    assert mshep_rl.token_rewards(tokenizer, [ids], scores[:1], "clip", correct=[True])[0] == pytest.approx(expected)
    padded, mask = np.array([[*ids, 5], [5, *ids]]), np.array([[1] * 5 + [0], [0] + [1] * 5])
    rewards = mshep_rl.token_rewards(tokenizer, padded, scores, "clip", mask=mask, correct=[True, True])
    assert rewards == pytest.approx(np.array([[*expected, 0], [0, *expected]]))
    with pytest.raises(ConfigError, match="needs its mask"):
        mshep_rl.token_rewards(tokenizer, padded, scores)
    with pytest.raises(ConfigError, match="needs `correct`"):
        mshep_rl.token_rewards(tokenizer, [ids] * 2, scores, "clip")
    with pytest.raises(RewardError, match="1 step scores for 2 steps"):
        mshep_rl.token_rewards(tokenizer, [ids], [[0.5]], correct=[True])
