import math
from itertools import product

import pytest

from mshep_rl.shaping import baselines


def expected_gradient(estimator, baseline, second_step, chance=0.5, group=3):
    """A response has a step worth −0.4, whose last token decides by chance whether a second one follows.

    This is the gradient on that choice's logit.
    """
    gradient = 0.0
    for choices in product((False, True), repeat=group):
        steps = [[-0.4, second_step] if goes_on else [-0.4] for goes_on in choices]
        rewards = baselines.with_baseline(estimator, baseline, steps, [0.0] * group)
        weight = math.prod(chance if goes_on else 1 - chance for goes_on in choices)
        gradient += weight * baselines.returns(rewards[0])[0] * (choices[0] - chance)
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
    rewards = baselines.with_baseline("group_norm", "total", [[-0.3, 0], [-0.3, difference]], [1, 1])
    assert max(abs(value) for row in rewards for value in baselines.returns(row)) <= 10 + 1e-6
