import json

import pytest
from scipy.special import expit

from mshep_rl.data import read_solutions, write_jsonl, write_records
from mshep_rl.errors import ConfigError
from mshep_rl.scoring.card import Card
from mshep_rl.scoring.encoding import Encoding
from mshep_rl.scoring.loading import load_scorer
from tests.helpers import mshep
from tests.unit.evaluation.fakes import SCORES, Tree, labelled


def test_evaluate_takes_stop_texts(lab_model, tmp_path):
    (tmp_path / "in.jsonl").write_text('{"problem": "Start 1 ?", "answer": 1}')
    line = f"evaluate {lab_model} {tmp_path}/in.jsonl max_new_tokens=8 --task lab --out {tmp_path}/out.jsonl"
    mshep(line)
    (whole,) = read_solutions(tmp_path / "out.jsonl")
    mshep(f"{line} stop=[{json.dumps(whole.text.split()[-1])}]")
    (stopped,) = read_solutions(tmp_path / "out.jsonl")
    assert whole.cut_off and not stopped.cut_off and whole.text.startswith(stopped.text)


def test_an_implicit_prm_is_judged_by_the_sigmoid_of_its_running_sum(tmp_path, monkeypatch):
    """No threshold on single steps gets both right. The running sums are 2, 1, 1.2 and 0.3, -0.1, 0."""
    write_records(source := tmp_path / "in.jsonl", [labelled([2, -1, 0.2], -1), labelled([0.3, -0.4, 0.1], 1)])
    Card(kind="prm", step_rule="line", encoding=Encoding(readout="implicit")).save(tmp_path)
    scorer = load_scorer(lambda problem, steps: list(map(float, steps)))
    monkeypatch.setattr("mshep_rl.scoring.solutions.load_scorer", lambda *_, **__: scorer)
    found = json.loads(mshep(f"evaluate {tmp_path} {source} --json").stdout)
    assert (found["f1"], found["threshold_fitted"]) == (1, True)
    assert found["threshold"] == pytest.approx((expit(-0.1) + expit(0.3)) / 2)
    given = json.loads(mshep(f"evaluate {tmp_path} {source} --threshold 0.6 --json").stdout)
    assert (given["accuracy_on_wrong"], given["accuracy_on_right"], given["threshold_fitted"]) == (0, 1, False)


def test_vllm_leaves_the_prm_room_whatever_other_engine_keys_are_given(untrained_reward_models, monkeypatch):
    def load(model, task, engine):
        raise ConfigError(str(engine.vllm))

    monkeypatch.setattr("mshep_rl.generation.engine.load_generator", load)
    result = mshep(f"search policy {untrained_reward_models['prm']} lab:test engine.vllm.max_model_len=99 --task lab")
    assert "{'gpu_memory_utilization': 0.5, 'max_model_len': 99}" in result.stderr


@pytest.mark.parametrize(("setting", "last_step"), [("", "#### 2"), ("pooling=min", "#### 7")])
def test_search_follows_the_card_unless_told_otherwise(setting, last_step, tmp_path, monkeypatch):
    """The path to 2 has the better mean, and the path to 7 the better lowest step."""
    scores = SCORES | {"a": 1.0, "x": 0.65}
    scorer = load_scorer(lambda problem, steps: [scores[step.strip()] for step in steps])
    scorer.card = Card(kind="prm", step_rule="line", encoding=Encoding(pooling="mean"))
    scorer.card.save(tmp_path)
    monkeypatch.setattr("mshep_rl.generation.engine.load_generator", lambda *_: Tree())
    monkeypatch.setattr("mshep_rl.scoring.solutions.load_scorer", lambda *_, **__: scorer)
    write_jsonl(source := tmp_path / "in.jsonl", [{"problem": "p", "answer": 7}])
    mshep(f"search policy {tmp_path} {source} beams=4 branches=2 {setting} --task lab --out {tmp_path}/out.jsonl")
    assert json.loads((tmp_path / "out.jsonl").read_bytes())["steps"][-1] == last_step
