"""A reward model's card, as it is saved and loaded."""

import json

import pytest
import torch
from transformers import LlamaConfig, TrainingArguments

from mshep_rl.errors import ConfigError
from mshep_rl.scoring.card import CARD_FILE, Card, Description, load_card, shipped_cards
from mshep_rl.scoring.encoding import Encoder, Encoding


def test_a_model_that_was_saved_with_its_tag_spelled_out_keeps_that(smollm2_tokenizer, tmp_path):
    def last_token():
        ids = Encoder(load_card(tmp_path).encoding, smollm2_tokenizer)("2+2?", ["4"]).ids
        return smollm2_tokenizer.decode(ids[-1:])

    Card(kind="prm", step_rule="line", encoding=Encoding(tag="<empty_output>")).save(tmp_path)
    assert last_token() == "<empty_output>"
    card = json.loads((tmp_path / CARD_FILE).read_text())
    del card["encoding"]["reserved_tokens"]
    (tmp_path / CARD_FILE).write_text(json.dumps(card))
    assert last_token() == ">"


def test_the_papers_readout_is_saved_with_no_key_of_another(tmp_path):
    Card(kind="prm", step_rule="line", encoding=Encoding()).save(tmp_path)
    saved = json.loads((tmp_path / CARD_FILE).read_bytes())["encoding"]
    assert set(saved) == {"after_problem", "tag", "separator", "good", "bad", "neutral_is_good", "reserved_tokens"}


def test_no_function_that_a_models_card_names_is_run():
    with pytest.raises(ConfigError, match="give its --task"):
        Description(kind="prm", step_rule="tests.user_code:crash").split("text")


def test_a_released_prm_takes_limits_and_one_of_ours_only_its_own_rule():
    load_card("qwen2.5-math-prm-7b").check("it", "prm", "reasoning min_length=9")
    with pytest.raises(ConfigError, match="was trained on the step rule line"):
        Description(kind="prm", step_rule="line").check("it", "prm", "line max_steps=9")


@pytest.mark.parametrize("name", sorted(shipped_cards().keys() - {"openrlhf-train-prm"}))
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
    assert {name: load_card(name, "weights").pooling for name in shipped_cards()} == {
        "llama3.1-8b-prm-deepseek-data": "mean",
        "llama3.1-8b-prm-mistral-data": "mean",
        "math-shepherd-mistral-7b-prm": "min",
        "openrlhf-train-prm": "min",
        "pure-prm-7b": "min",
        "qwen2.5-math-prm-7b": "product",
        "reasonflux-prm-7b": "mean",
        "skywork-o1-open-prm-1.5b": "mean",
        "skywork-o1-open-prm-7b": "mean",
    }
