"""The likelihood readout."""

import json
import math

import pytest
import torch
from pydantic import ValidationError

from mshep_rl.lab.model import new_tokenizer
from mshep_rl.scoring.card import CARD_FILE, Card
from mshep_rl.scoring.encoding import Encoding
from mshep_rl.scoring.model import RewardModel
from mshep_rl.training import OrmTraining, PrmTraining
from tests.helpers import wide_model

ENCODING = Encoding(tag="\n", separator="?", readout="likelihood")


@torch.no_grad()
def test_a_score_is_the_probability_of_the_step_and_its_tag(tmp_path):
    tokenizer = new_tokenizer()
    model = wide_model(vocab_size=len(tokenizer))
    for part in (model, tokenizer):
        part.save_pretrained(tmp_path)
    prm = RewardModel(Card(kind="prm", encoding=ENCODING, step_rule="line", weights=str(tmp_path)))
    ids = tokenizer.encode("Start 1 ?\n#1 3\n? #2 3\n")
    log_probs = model(torch.tensor([ids])).logits[0].log_softmax(-1)[range(len(ids) - 1), ids[1:]]
    empty, scores = prm.score([("Start 2 ?", []), ("Start 1 ?", ["#1 3\n", "#2 3"])])
    assert empty == []
    assert list(map(math.log, scores)) == pytest.approx(
        [log_probs[3:6].sum().item(), log_probs[7:].sum().item()], abs=1e-3
    )


def test_its_card_names_it(tmp_path):
    Card(kind="prm", encoding=ENCODING, step_rule="line").save(tmp_path)
    assert json.loads((tmp_path / CARD_FILE).read_bytes())["encoding"]["readout"] == "likelihood"


def test_it_cannot_take_three_classes():
    with pytest.raises(ValidationError, match="cannot take labels=three: use hard or soft"):
        PrmTraining(encoding=ENCODING, labels="three")


def test_it_cannot_be_an_orm():
    with pytest.raises(ValidationError, match="is for a PRM with two classes"):
        OrmTraining(encoding=ENCODING)
