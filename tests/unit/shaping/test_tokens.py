import numpy as np
import pytest

import mshep_rl
from mshep_rl.errors import ConfigError, RewardError
from mshep_rl.lab.model import new_tokenizer
from mshep_rl.shaping.baselines import returns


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
