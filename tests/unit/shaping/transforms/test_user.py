import pickle

import pytest

from mshep_rl import config
from mshep_rl.errors import RewardError
from mshep_rl.shaping import Facts, load_shaping, pay
from tests.unit.shaping.builders import SCORES, shaping, step_rewards, with_transforms


@pytest.mark.parametrize(
    ("name", "message"), [("drop_last", "one finite number"), ("not_a_number", "one finite"), ("crash", "ZeroDivision")]
)
def test_a_users_transform_that_goes_wrong_is_an_error(name, message):
    with pytest.raises(RewardError, match=f"{name} .*{message}"):
        step_rewards(with_transforms(f"tests.user_transforms:{name}"), SCORES)


def test_a_users_transform_survives_saving_and_pickling(tmp_path):
    settings = shaping(step={"transforms": [{"type": "tests.user_transforms:power", "exponent": 3}]})
    config.save(settings, tmp_path / "s.yaml")
    for copy in (load_shaping(str(tmp_path / "s.yaml")), pickle.loads(pickle.dumps(settings))):
        assert step_rewards(copy, [0.5]) == [0.125]


def test_a_transform_may_see_the_steps_text():
    settings = shaping(step={"transforms": [{"type": "tests.user_transforms:per_character"}]})
    assert pay(settings, [Facts(["ab", "abcd"], True, True, [1, 1])])[0].steps == [0.5, 0.25]
