import pytest
from transformers import Gemma3nTextConfig, Gemma4TextConfig, MistralConfig

from mshep_rl.models.footprint import ModelSize


def test_a_models_size_is_read_from_its_config():
    size = ModelSize.of(MistralConfig(num_hidden_layers=2))
    assert (size.mlp_width, size.cached_values) == (14_336, 2 * 2 * 8 * 128)


@pytest.mark.parametrize(("config", "mlp_width"), [(Gemma4TextConfig, 9216), (Gemma3nTextConfig, 16_384)])
def test_a_config_may_describe_each_layer_apart(config, mlp_width):
    assert ModelSize.of(config()).mlp_width == mlp_width
