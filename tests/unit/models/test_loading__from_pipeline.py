from transformers import Gemma3Config, Qwen3_5Config

from mshep_rl.models import config_once_trained


def test_ppo_is_checked_against_the_config_that_fine_tuning_will_save():
    assert not hasattr(config_once_trained(Qwen3_5Config()), "vision_config")
    assert hasattr(config_once_trained(Gemma3Config()), "vision_config")
