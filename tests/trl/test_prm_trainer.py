"""A PRM that TRL's own trainer has trained. `make test-trl` runs this."""

import pytest
import torch
from datasets import Dataset
from transformers import LlamaConfig, LlamaForTokenClassification
from trl.experimental.prm import PRMConfig, PRMTrainer

from mshep_rl import config
from mshep_rl.scoring.card import shipped_cards
from mshep_rl.scoring.loading import load_scorer


@pytest.mark.parametrize("separator", ["\n", " [end]"])
def test_we_score_as_trl_trained(separator, smollm2_tokenizer, tmp_path):
    labels = [[k % 2 == 0, k % 3 == 0] for k in range(24)]
    steps = [["It is 7." if good else "It is 8." for good in own] for own in labels]
    rows = {"prompt": [f"What is {k}?" for k in range(24)], "completions": steps, "labels": labels}
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    torch.manual_seed(0)
    model = LlamaForTokenClassification(LlamaConfig(vocab_size=len(smollm2_tokenizer), **sizes))
    options = {"learning_rate": 1e-2, "max_steps": 150, "bf16": False, "use_cpu": True, "report_to": "none"}
    settings = PRMConfig(str(tmp_path / "prm"), step_separator=separator, **options)
    trainer = PRMTrainer(model, settings, train_dataset=Dataset.from_dict(rows), processing_class=smollm2_tokenizer)
    trainer.train()
    trainer.save_model()

    source = tmp_path / "prm"
    if separator != "\n":
        card = config.read_yaml(shipped_cards()["pure-prm-7b"])
        card |= {"weights": str(source), "layout": card["layout"] | {"tag": separator}}
        source = tmp_path / "mine.yaml"
        config.save(card, source)
    scores = load_scorer(source).score(list(zip(rows["prompt"], steps, strict=True)))
    for ours, theirs, own in zip(scores, trainer.train_dataset, labels, strict=True):
        logits = model.eval()(torch.tensor([theirs["input_ids"]])).logits[0, torch.tensor(theirs["labels"]) != -100]
        assert ours == pytest.approx(logits.softmax(-1)[:, 1].tolist(), abs=1e-5)
        assert [score > 0.5 for score in ours] == own
