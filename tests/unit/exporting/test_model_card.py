import pytest

from mshep_rl.data import write_records
from mshep_rl.exporting.model_card import model_card
from mshep_rl.scoring.card import Card, load_card
from tests.helpers import mshep
from tests.unit.scoring.fakes import LAB, SHORT_TRAINING, uneven_solutions


def test_the_card_has_what_training_recorded(lab_model, tmp_path):
    write_records(tmp_path / "in.jsonl", uneven_solutions(5))
    mshep(f"train-rm {lab_model} {tmp_path}/in.jsonl {SHORT_TRAINING} steps=1 --task lab --out {tmp_path}/prm")
    text = model_card(load_card(tmp_path / "prm"), str(tmp_path / "prm"), 256, [0.5])
    assert f"| base model | `{lab_model.name}` |" in text and "| updates | `1` |" in text
    assert "| held out: accuracy |" in text and str(lab_model.parent) not in text


@pytest.mark.parametrize("turns", [False, True])
def test_the_card_of_an_agents_prm_says_where_observations_go(turns, tmp_path):
    card = Card(kind="prm", encoding=LAB, step_rule="line", turns=turns)
    assert ("observations[k - 1] + actions[k]" in model_card(card, str(tmp_path), 256, [0.5])) == turns
