import math
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mshep_rl import config
from mshep_rl.errors import ConfigError, RewardError
from mshep_rl.shaping import (
    Facts,
    Shaping,
    advantages,
    group_step_rewards,
    load_shaping,
    pay,
    step_rewards,
    terminal_reward,
)
from mshep_rl.shaping.transforms import BUILT_IN

SCORES = [0.9, 0.8, 0.2, 0.1]


def shaping(**values):
    return config.validate(Shaping, values, "test")


def step(*transforms):
    return shaping(step={"transforms": [{"type": t} if isinstance(t, str) else t for t in transforms]}).step


@pytest.mark.parametrize(
    ("transforms", "rewards"),
    [
        ([], SCORES),
        (["center"], [0.8, 0.6, -0.6, -0.8]),
        (["log"], [-0.105, -0.223, -1.609, -2.303]),
        (["threshold"], [1, 1, -1, -1]),
        (["clip"], [0, 0, -0.3, -0.4]),
        (["delta"], [0.1, 0.6, 0.2, 0]),
        (["progress"], [0.9, -0.1, -0.6, -0.1]),
        (["min_form"], [0, 0.001, 0.054, 0.073]),
        (["mean"], [0.225, 0.2, 0.05, 0.025]),
        ([{"type": "pool", "by": "min"}], [0, 0, 0, 0.1]),
        ([{"type": "pool", "by": "product"}], [0, 0, 0, 0.0144]),
        (["clip", "mean"], [0, 0, -0.075, -0.1]),
        (["tests.user_transforms:power"], [0.81, 0.64, 0.04, 0.01]),
        ([{"type": "tests.user_transforms.power", "exponent": 0}, "mean"], [0.25] * 4),
    ],
)
def test_transforms(transforms, rewards):
    assert step_rewards(step(*transforms), SCORES) == pytest.approx(rewards, abs=6e-4)
    assert step_rewards(step(*transforms), []) == []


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
def test_what_the_shipped_configs_pay(name, rewards, terminal):
    (payment,) = pay(load_shaping(name), [Facts(list("abcd"), True, True, SCORES, 0.25)])
    assert (payment.steps, payment.terminal) == (pytest.approx(rewards, abs=1e-4), terminal)


def test_short_responses_and_extreme_scores():
    assert [step_rewards(step("delta"), x) for x in ([0.7], [0.7, 0.2])] == [[0], [0.7, 0]]
    assert step_rewards(step("log", {"type": "min_form", "temperature": 1e-9}), [1, 0]) == [0, math.log(1e-6)]
    assert step_rewards(step("threshold"), [0.5]) == [1]


@pytest.mark.parametrize("name", [name for name in BUILT_IN if name != "blame"])  # Scores alone are not enough for it.
@given(scores=st.lists(st.floats(0, 1), min_size=2, max_size=6))
def test_a_transform_that_says_it_needs_no_later_step_is_unmoved_by_them(name, scores):
    settings = step(name)
    if settings.needing("later steps"):
        assert step_rewards(settings, SCORES[:2]) != step_rewards(settings, SCORES)[:2]
    else:
        assert step_rewards(settings, scores[:-1]) == step_rewards(settings, scores)[:-1]


def test_the_group_mean_is_over_all_steps_as_the_earlier_transforms_left_them():
    settings = step("center", {"type": "clip", "at": "group_mean"})
    assert group_step_rewards(settings, [[1, 1, 0.5], [], [0]]) == [[0, 0, -0.25], [], [-1.25]]
    assert group_step_rewards(settings, [[], []]) == [[], []]
    with pytest.raises(ConfigError, match="at least two responses"):
        step_rewards(settings, SCORES)


def test_the_weight_applies_after_the_transforms_and_is_zero_without_a_step_block():
    assert step_rewards(shaping(step={"weight": 2, "transforms": [{"type": "clip"}]}).step, [0.25]) == [-0.5]
    assert step_rewards(load_shaping("outcome").step, [0.25]) == [0]


def test_terminal_terms_add_up():
    terminal = shaping(terminal={"outcome_weight": 2, "orm_weight": 0.5, "no_answer": -1}).terminal
    assert terminal_reward(terminal, correct=True, answered=True, orm_score=0.5) == 2.25
    assert terminal_reward(terminal, correct=False, answered=False, orm_score=0.5) == -0.75
    with pytest.raises(RewardError, match="no ORM score"):
        terminal_reward(terminal, correct=True, answered=True, orm_score=None)


MASK = np.array([[True] * 4, [True, True, False, False]])


def test_rewards_land_on_step_ends_and_add_up_within_a_token():
    assert advantages.on_tokens([[1, 2, 4], []], [[1, 1, 3], []], MASK).tolist() == [[0, 3, 0, 4], [0] * 4]


@pytest.mark.parametrize("ends", [[0, 1], [2], [4], [-1]])
def test_a_reward_with_no_place_is_an_error(ends):
    with pytest.raises(RewardError):
        advantages.on_tokens([[], [1]], [[], ends], MASK)


def test_on_the_step_clock_credit_does_not_depend_on_how_wordy_a_step_is():
    ends, mask = [[0, 1], [3, 7]], np.arange(8) < np.array([[2], [8]])
    rewards = advantages.on_tokens([[0, 1]] * 2, ends, mask)
    first = {
        c: advantages.discounted_returns(rewards, advantages.rate(0.5, c, ends, mask))[:, 0] for c in ("token", "step")
    }
    assert (first["step"].tolist(), first["token"].tolist()) == ([0.5, 0.5], [0.5, 0.5**7])


@pytest.mark.parametrize(
    ("scores", "message"),
    [
        *(([0.5, bad], "not a probability") for bad in (math.nan, math.inf)),
        ([0.5], "1 step scores for 2"),
        (None, "no step scores"),
    ],
)
def test_scores_that_cannot_be_paid_are_an_error(scores, message):
    with pytest.raises(RewardError, match=message):
        pay(load_shaping("clip"), [Facts(["a", "b"], True, True, scores)])


@pytest.mark.parametrize(
    ("transforms", "message"),
    [
        ([{"type": "clipp"}], r"unknown type clipp \(did you mean clip\?\)"),
        (["clip"], "each needs a `type`"),
        ({"type": "clip"}, "must be a list"),
        ([{"type": "clip", "att": 1}], "unknown key .*att"),
        ([{"type": "clip", "at": "mean"}], "group_mean"),
        ([{"type": "min_form", "temperature": 0}], "greater than 0"),
        ([{"type": "pool", "by": "max"}], "'min', 'last' or 'product'"),
        ([{"type": "no_such_module:f"}], "cannot be imported.*PYTHONPATH"),
        ([{"type": "tests.user_transforms:missing"}], "cannot be imported"),
        ([{"type": "tests.user_transforms:power", "exponnent": 1}], "unexpected keyword argument 'exponnent'"),
        ([{"type": "math:pi"}], "cannot be called"),
    ],
)
def test_a_wrong_transform_is_named(transforms, message):
    with pytest.raises(ConfigError, match=message):
        shaping(step={"transforms": transforms})


@pytest.mark.parametrize(
    ("name", "message"), [("drop_last", "one finite number"), ("not_a_number", "one finite"), ("crash", "ZeroDivision")]
)
def test_a_users_transform_that_goes_wrong_is_an_error(name, message):
    with pytest.raises(RewardError, match=f"{name} .*{message}"):
        step_rewards(step(f"tests.user_transforms:{name}"), SCORES)


def test_a_users_transform_survives_saving_and_pickling(tmp_path):
    settings = shaping(step={"transforms": [{"type": "tests.user_transforms:power", "exponent": 3}]})
    config.save(settings, tmp_path / "s.yaml")
    for copy in (load_shaping(str(tmp_path / "s.yaml")), pickle.loads(pickle.dumps(settings))):
        assert step_rewards(copy.step, [0.5]) == [0.125]


def test_an_estimator_that_would_ignore_step_rewards_is_refused():
    assert shaping(terminal={"outcome_weight": 1}, advantage={"estimator": "rloo"}).arm == "Outcome-only PPO"
    with pytest.raises(ConfigError, match="flash_reinforce would ignore step rewards"):
        shaping(step={}, advantage={"estimator": "flash_reinforce"})


@pytest.mark.parametrize(
    "transform",
    [{"type": "center"}, {"type": "log"}, {"type": "pool", "by": "product"}, {"type": "tests.user_transforms:logit"}],
)
def test_scores_may_be_any_numbers_unless_a_transform_needs_probabilities(transform):
    assert step_rewards(shaping(step={"transforms": [{"type": "clip", "at": 0}]}).step, [3, -2]) == [0, -2]
    with pytest.raises(RewardError, match=f"{transform['type']} needs values from 0 to 1, and 3 is not a probability"):
        step_rewards(shaping(step={"transforms": [transform]}).step, [3, 0.5])
    squashed = shaping(step={"transforms": [{"type": "tests.user_transforms:halve"}, transform]})
    assert len(step_rewards(squashed.step, [2, 0.5])) == 2


def test_a_transform_may_see_the_steps_text():
    settings = shaping(step={"transforms": [{"type": "tests.user_transforms:per_character"}]})
    assert pay(settings, [Facts(["ab", "abcd"], True, True, [1, 1])])[0].steps == [0.5, 0.25]
    with pytest.raises(ConfigError, match="reads the text"):
        step_rewards(settings.step, [1])
