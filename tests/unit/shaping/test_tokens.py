import pytest

import mshep_rl
from mshep_rl.errors import ConfigError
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
