"""How the description of a released model is found."""

import pytest
import torch
from transformers import LlamaConfig, TrainingArguments

from mshep_rl.scoring.card import load_card
from mshep_rl.scoring.released.catalog import shipped_cards


@pytest.mark.parametrize("name", shipped_cards())
def test_each_shipped_model_is_found_by_both_its_names(name):
    card = load_card(name)
    assert card == load_card(card.weights) and card.layout
    card.check(name, "prm", "line")


@pytest.mark.parametrize("separator", ["\n", "\n\n", " [end]", None])
def test_a_prm_from_trl_is_read_with_the_separator_that_it_was_trained_with(separator, tmp_path, caplog):
    LlamaConfig(architectures=["LlamaForTokenClassification"]).save_pretrained(tmp_path)
    settings = TrainingArguments(str(tmp_path), use_cpu=True)
    if separator:
        settings.step_separator = separator
    torch.save(settings, tmp_path / "training_args.bin")  # As the Trainer saves them.
    assert load_card(tmp_path).layout.tag == (separator or "\n")
    assert ("does not record its step_separator" in caplog.text) == (separator is None)


def test_the_released_models_pool_as_their_authors_do():
    assert {name: load_card(name).pooling for name in shipped_cards()} == {
        "llama3.1-8b-prm-deepseek-data": "mean",
        "llama3.1-8b-prm-mistral-data": "mean",
        "math-shepherd-mistral-7b-prm": "min",
        "pure-prm-7b": "min",
        "qwen2.5-math-prm-7b": "product",
        "reasonflux-prm-7b": "mean",
        "skywork-o1-open-prm-1.5b": "mean",
        "skywork-o1-open-prm-7b": "mean",
    }
