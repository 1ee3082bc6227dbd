"""Skywork's and TRL's heads, on tiny random models, against their authors' methods."""

import pytest
import torch
import transformers
from safetensors.torch import save_file

from mshep_rl.scoring.loading import load_scorer

SIZES = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
ITEMS = [("What is 2+3?", ["2+3 is 5.", "So:\n5", "It is \\boxed{5}."]), ("Why?", ["So."])]


def by_pieces(tokenizer, opening, steps):
    ids, places = tokenizer.encode(tokenizer.bos_token + opening), []
    for step in steps:
        ids += tokenizer.encode(step) + tokenizer.encode("\n")
        places.append(len(ids) - 1)
    return torch.tensor([ids]), places


def test_skyworks_score_is_the_sigmoid_of_its_one_unit(smollm2_tokenizer, tmp_path):
    settings = transformers.Qwen2Config(vocab_size=len(smollm2_tokenizer), num_key_value_heads=2, **SIZES)
    model, unit = transformers.Qwen2ForCausalLM(settings), torch.nn.Linear(16, 1)
    weights = model.state_dict() | {f"v_head.summary.{name}": value for name, value in unit.state_dict().items()}
    save_file(weights, tmp_path / "model.safetensors")
    settings.architectures = ["Qwen2ForRewardModel"]
    for part in (settings, smollm2_tokenizer):
        part.save_pretrained(tmp_path)
    scorer = load_scorer("skywork-o1-open-prm-1.5b", weights=str(tmp_path))
    for (problem, steps), scores in zip(ITEMS, scorer.score(ITEMS), strict=True):
        ids, places = by_pieces(scorer.tokenizer, problem + "\n", steps)
        expected = unit(model.model(ids).last_hidden_state)[0, places, 0].sigmoid()
        assert scores == pytest.approx(expected.tolist(), abs=1e-5)


@pytest.mark.parametrize("family", ["llama", "bert"])
def test_a_token_classifier_needs_no_card(family, smollm2_tokenizer, tmp_path, caplog):
    settings = transformers.AutoConfig.for_model(family, vocab_size=len(smollm2_tokenizer), **SIZES)
    settings.initializer_range = 0.5
    model = transformers.AutoModelForTokenClassification.from_config(settings).eval()
    for part in (model, smollm2_tokenizer):
        part.save_pretrained(tmp_path)
    for (problem, steps), scores in zip(ITEMS, load_scorer(tmp_path).score(ITEMS), strict=True):
        ids, places = by_pieces(smollm2_tokenizer, problem, steps)
        assert scores == pytest.approx(model(ids).logits.softmax(-1)[0, places, 1].tolist(), abs=1e-5)
    assert "with a line break after each step" in caplog.text
