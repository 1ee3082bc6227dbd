import pytest

from mshep_rl.errors import ConfigError
from mshep_rl.pipeline.recipe import load_recipe


@pytest.mark.parametrize(
    ("keys", "suitable"),
    [
        (["prm.encoding.readout=implicit"], "implicit"),
        (["ppo.shaping=implicit"], "default"),
        (["ppo.shaping=monte-carlo"], "default"),
        (["ppo.completions=4"], "monte-carlo"),
        (["ppo.shaping=implicit", "ppo.oracle=true"], "default"),
    ],
)
def test_a_recipe_whose_scorer_and_shaping_do_not_fit_is_refused(keys, suitable):
    with pytest.raises(ConfigError, match=f"use the shaping config {suitable}"):
        load_recipe("lab", keys)
