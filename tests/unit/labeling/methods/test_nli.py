"""The method `nli`."""

import pytest
import torch
from transformers import BertConfig, BertForSequenceClassification

import mshep_rl
from mshep_rl.errors import ConfigError
from mshep_rl.lab.model import new_tokenizer
from mshep_rl.labeling import Label, label_solutions
from mshep_rl.labeling.methods.nli import by_entailment
from tests.unit.labeling.fakes import solution


def test_nli_needs_both_ways_at_every_step_of_one_reference():
    def entails(pairs):
        return [set(hypothesis) <= set(premise) for premise, hypothesis in pairs]

    references = [["ab", "cd"], ["x", "y", "z"]]
    samples = [["ba", "dc", "z"], ["ab", "y"], ["abc", "cd"], ["a", "cd"], []]
    labels = [[True, True, False], [True, False], [False, False], [False, False], []]
    assert by_entailment(entails, samples, references) == labels


@pytest.mark.parametrize("favourite", ["contradiction", "ENTAILMENT"])
def test_an_nli_model_is_read_by_the_names_of_its_classes(favourite, tmp_path):
    tokenizer, classes = new_tokenizer(), ["ENTAILMENT", "neutral", "contradiction"]
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "max_position_embeddings": 16}
    model = BertForSequenceClassification(
        BertConfig(vocab_size=len(tokenizer), id2label=dict(enumerate(classes)), **sizes)
    )
    model.classifier.bias.data = torch.tensor([9.0 * (name == favourite) for name in classes])
    for part in (model, tokenizer):
        part.save_pretrained(tmp_path)
    rows = [solution("1", "#### 0"), solution("1 " * 20, "#### 0"), solution("2", "#### 7")]
    labelled, ledger = label_solutions(None, rows, Label(method="nli", nli_model=str(tmp_path)))
    assert [row.labels[0] for row in labelled] == [favourite == "ENTAILMENT", False, True]
    assert ledger.own["long_nli_pairs"] == 1


def test_a_model_with_no_class_for_entailment_is_refused(lab_model):
    with pytest.raises(ConfigError, match="not an NLI model"):
        mshep_rl.label(None, [solution("#### 7")], "lab", method="nli", nli_model=str(lab_model))


def test_its_model_counts_in_the_identity_only_while_it_is_in_use():
    assert Label(method="nli", nli_model="mine").identity["nli_model"] == "mine"
    assert Label(nli_model="mine").identity == Label().identity
