import pytest

from mshep_rl.errors import ConfigError
from tests.unit.shaping.builders import shaping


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


def test_an_estimator_that_would_ignore_step_rewards_is_refused():
    assert shaping(terminal={"outcome_weight": 1}, advantage={"estimator": "rloo"}).arm == "Outcome-only PPO"
    with pytest.raises(ConfigError, match="flash_reinforce would ignore step rewards"):
        shaping(step={}, advantage={"estimator": "flash_reinforce"})
