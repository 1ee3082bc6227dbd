"""What is known of a PRM that was saved with no card."""

import pytest
import torch
from transformers import LlamaConfig, TrainingArguments

from mshep_rl.scoring.card import load_card


@pytest.mark.parametrize("separator", ["\n", "\n\n", " [end]", None])
def test_a_prm_from_trl_is_read_with_the_separator_that_it_was_trained_with(separator, tmp_path, caplog):
    LlamaConfig(architectures=["LlamaForTokenClassification"]).save_pretrained(tmp_path)
    settings = TrainingArguments(str(tmp_path), use_cpu=True)
    if separator:
        settings.step_separator = separator
    torch.save(settings, tmp_path / "training_args.bin")  # As the Trainer saves them.
    assert load_card(tmp_path).layout.tag == (separator or "\n")
    assert ("does not record its step_separator" in caplog.text) == (separator is None)
