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
