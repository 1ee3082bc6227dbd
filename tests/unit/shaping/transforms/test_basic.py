import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mshep_rl.errors import ConfigError
from mshep_rl.shaping import load_shaping, resolve
from mshep_rl.shaping.transforms import TRANSFORMS
from tests.unit.shaping.builders import SCORES, group_rewards, shaping, step_rewards, with_transforms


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
def test_each_transforms_values(transforms, rewards):
    assert step_rewards(with_transforms(*transforms), SCORES) == pytest.approx(rewards, abs=6e-4)
    assert step_rewards(with_transforms(*transforms), []) == []


def test_short_responses_and_extreme_scores():
    assert [step_rewards(with_transforms("delta"), x) for x in ([0.7], [0.7, 0.2])] == [[0], [0.7, 0]]
    assert step_rewards(with_transforms("log", {"type": "min_form", "temperature": 1e-9}), [1, 0]) == [
        0,
        math.log(1e-6),
    ]
    assert step_rewards(with_transforms("threshold"), [0.5]) == [1]


@pytest.mark.parametrize("name", TRANSFORMS)
@given(scores=st.lists(st.floats(0, 1), min_size=2, max_size=6))
def test_a_transform_that_says_it_needs_no_later_step_is_unmoved_by_them(name, scores):
    settings = shaping(step={"transforms": [{"type": name}]}, terminal={"outcome_weight": 1})
    if settings.step.needing("later steps"):
        assert step_rewards(settings, SCORES[:2]) != step_rewards(settings, SCORES)[:2]
    else:
        assert step_rewards(settings, scores[:-1]) == step_rewards(settings, scores)[:-1]


def test_the_group_mean_is_over_all_steps_as_the_earlier_transforms_left_them():
    settings = with_transforms("center", {"type": "clip", "at": "group_mean"})
    assert group_rewards(settings, [1, 1, 0.5], [], [0]) == [[0, 0, -0.25], [], [-1.25]]
    assert group_rewards(settings, [], []) == [[], []]


def test_the_group_mean_of_one_response_is_refused():
    with pytest.raises(ConfigError, match="at least two responses"):
        step_rewards(with_transforms({"type": "clip", "at": "group_mean"}), SCORES)


def test_refunded_rewards_add_up_to_0():
    assert group_rewards("clip-refund", [0.9, 0.3, 0.2, 0.1], [0.2]) == [pytest.approx([0, -0.4, -0.6, 1]), [0]]


def test_refund_without_a_discount_is_warned_of():
    assert "no step any credit" in resolve(load_shaping("clip-refund"), {}, {"advantage.lambda": 1}).warnings[0]


@pytest.mark.parametrize(("first", "is_warned_of"), [("center", True), ("clip", True), ("mean", False)])
def test_log_after_a_transform_that_can_give_0_is_warned_of(first, is_warned_of):
    warnings = resolve(load_shaping({"step": {"transforms": [{"type": first}, {"type": "log"}]}})).warnings
    assert any("log follows" in warning for warning in warnings) == is_warned_of
