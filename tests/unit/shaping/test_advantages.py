import math
from itertools import product

import numpy as np
import pytest

from mshep_rl.errors import RewardError
from mshep_rl.shaping import advantages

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


def expected_gradient(estimator, baseline, second_step, chance=0.5, group=3):
    """A response has a step worth −0.4, whose last token decides by chance whether a second one follows.

    This is the gradient on that choice's logit.
    """
    gradient = 0.0
    for choices in product((False, True), repeat=group):
        steps = [[-0.4, second_step] if goes_on else [-0.4] for goes_on in choices]
        rewards = advantages.with_baseline(estimator, baseline, steps, [0.0] * group)
        weight = math.prod(chance if goes_on else 1 - chance for goes_on in choices)
        gradient += weight * advantages.returns(rewards[0])[0] * (choices[0] - chance)
    return gradient


@pytest.mark.parametrize(("second_step", "chance"), [(0, 0.5), (0.3, 0.5), (-0.2, 0.8)])
@pytest.mark.parametrize("baseline", ["total", "by_step"])
def test_by_enumeration_rloos_gradient_is_the_true_one(baseline, second_step, chance):
    true = second_step * chance * (1 - chance)
    assert expected_gradient("rloo", baseline, second_step, chance) == pytest.approx(true, abs=1e-12)


def test_by_enumeration_pooled_rewards_a_step_that_is_worth_nothing():
    assert expected_gradient("group_norm", "pooled", second_step=0) > 0.1


@pytest.mark.parametrize("difference", [0, 1e-7, 1e-4])
def test_totals_that_are_almost_equal_give_no_huge_advantage(difference):
    rewards = advantages.with_baseline("group_norm", "total", [[-0.3, 0], [-0.3, difference]], [1, 1])
    assert max(abs(value) for row in rewards for value in advantages.returns(row)) <= 10 + 1e-6
