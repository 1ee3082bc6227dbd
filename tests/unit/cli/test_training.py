"""`mshep train-rm`. tests/live/test_training.py runs whole trainings."""

import json

import pytest

from mshep_rl.data import write_records
from tests.helpers import mshep
from tests.unit.scoring.fakes import solution


@pytest.mark.parametrize("neutral", ["good", "bad"])
def test_the_neutral_flag_holds_beside_an_encoding(tmp_path, monkeypatch, neutral):
    def train(base, rows, task, settings, seed, out):
        return settings.encoding.model_dump()

    monkeypatch.setattr("mshep_rl.training.reward_model.train_reward_model", train)
    source = tmp_path / "in.jsonl"
    write_records(source, [solution(labels=[True] * 3)])
    result = mshep(f"train-rm base {source} encoding={{}} --neutral {neutral} --out {tmp_path}/prm --json")
    assert json.loads(result.stdout)["neutral_is_good"] == (neutral == "good")


def test_a_wrong_setting_is_refused_before_anything_is_written(tmp_path):
    write_records(tmp_path / "in.jsonl", [solution(labels=[True] * 3)])
    result = mshep(f"train-rm base {tmp_path}/in.jsonl --kind orm labels=soft --out {tmp_path}/orm")
    assert "unknown key labels" in result.stderr and not (tmp_path / "orm").exists()
