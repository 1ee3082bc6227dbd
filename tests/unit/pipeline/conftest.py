import pytest
from transformers import MistralConfig

from mshep_rl.pipeline.recipe import load_recipe


@pytest.fixture
def mistral(smollm2_tokenizer, tmp_path, monkeypatch):
    """The paper's recipe with the real config of Mistral-7B, and no weights."""
    from tests import full_size

    full_size.write_inputs(smollm2_tokenizer, tmp_path)
    monkeypatch.setattr("mshep_rl.pipeline.stage.load_config", lambda _: MistralConfig())
    return load_recipe("mistral-7b-gsm8k", full_size.only_inputs("mistral-7b-gsm8k", tmp_path))
