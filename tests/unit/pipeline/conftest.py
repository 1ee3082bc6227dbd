import pytest
from transformers import MistralConfig

from mshep_rl.pipeline.recipe import load_recipe


@pytest.fixture
def mistral(smollm2_tokenizer, tmp_path, monkeypatch):
    """The paper's recipe with the real config of Mistral-7B, and no weights."""
    from tests import full_size

    full_size.write_inputs(smollm2_tokenizer, tmp_path)
    monkeypatch.setattr("mshep_rl.pipeline.stage.load_config", lambda _: MistralConfig())
    keys = [key for key in full_size.overrides("mistral-7b-gsm8k", tmp_path) if str(tmp_path) in key]
    return load_recipe("mistral-7b-gsm8k", [*keys, "data.validation_problems=2"])
