"""The keys of the method `monte_carlo`."""

import pytest

import mshep_rl
from mshep_rl.errors import ConfigError
from mshep_rl.labeling import Label
from tests.unit.labeling.fakes import solution


def test_the_default_is_the_cheapest_labelling_that_kept_the_prms_quality():
    default = Label()
    assert (default.strategy, default.adaptive.error_rate, default.adaptive.keep_rollouts) == ("adaptive", 0.2, 4)


def test_check_share_is_refused_under_a_strategy_that_tests_every_solution():
    with pytest.raises(ConfigError, match="fast and adaptive"):
        mshep_rl.label(None, [solution("#### 7")], "lab", check_share=0.1, strategy="exact")


def test_its_keys_stay_in_the_identity_under_another_method_as_saved_work_has_them():
    assert Label(method="outcome").identity == Label().identity | {"method": "outcome"}
