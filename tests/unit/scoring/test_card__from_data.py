import pytest

from mshep_rl.errors import ConfigError
from mshep_rl.scoring.card import Description, load_card


def test_no_function_that_a_models_card_names_is_run():
    with pytest.raises(ConfigError, match="give its --task"):
        Description(kind="prm", step_rule="tests.user_code:crash").split("text")


def test_a_released_prm_takes_limits_and_one_of_ours_only_its_own_rule():
    load_card("qwen2.5-math-prm-7b").check("it", "prm", "reasoning min_length=9")
    with pytest.raises(ConfigError, match="was trained on the step rule line"):
        Description(kind="prm", step_rule="line").check("it", "prm", "line max_steps=9")
