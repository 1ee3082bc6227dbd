import pytest

from mshep_rl.shaping import advantages
from tests.unit.shaping.builders import group_rewards


def test_pav_gives_each_step_the_provers_advantage_alone():
    (rewards,) = group_rewards("pav", [0.9, 0.8, 0.2, 0.1])
    assert advantages.returns(rewards) == pytest.approx([0.0624, -0.0015, -0.4080, -0.2465], abs=1e-4)
    from_the_group = {"step": {"transforms": [{"type": "pav", "n": 1, "start": "group_mean"}]}}
    assert group_rewards(from_the_group, [0.9], [0.3], []) == [pytest.approx([0.3]), pytest.approx([-0.3]), []]
