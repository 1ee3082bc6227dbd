"""Whatever ranks solutions pools their step scores as the scorer's card says."""

import json

import pytest

import mshep_rl
from mshep_rl.data import read_solutions, write_jsonl, write_records
from mshep_rl.scoring.card import Card, load_card, released
from mshep_rl.scoring.encoding import Encoding
from mshep_rl.scoring.function import FunctionScorer
from tests.helpers import mshep
from tests.unit.evaluation import test_search

SCORES = {
    "min": [0.6, 0.6, 0.6, 0.6],
    "mean": [1, 1, 1, 0.3],
    "product": [0.55, 0.9, 0.9, 0.9],
    "last": [0.1, 0.1, 0.1, 1],
    "sum": [0.5] * 9,
}
"""The candidate that each pooling prefers."""
ROWS = [
    {"problem": "p", "answer": k, "name": name, "steps": [*map(str, own[:-1]), f"{own[-1]} #### {k}"], "correct": False}
    for k, (name, own) in enumerate(SCORES.items())
]


def scorer_with(pooling, score=lambda problem, steps: [float(step.split()[0]) for step in steps]):
    """Returns a scorer with known scores, and the card of a model that pools so."""
    scorer = FunctionScorer("known", score, "prm")
    encoding = Encoding(readout="implicit") if pooling == "sum" else Encoding(pooling=pooling)
    scorer.card = Card(kind="prm", step_rule="line", encoding=encoding)
    return scorer


def chosen_from(source, flags=""):
    result = mshep(f"verify {source} --out {source.parent}/best.jsonl {flags}")
    assert result.exit_code == 0, result.stderr
    return read_solutions(source.parent / "best.jsonl")[0].name


@pytest.mark.parametrize("pooling", SCORES)
def test_rerank_follows_the_card_unless_told_otherwise(pooling):
    assert mshep_rl.rerank(scorer_with(pooling), ROWS)[0].name == pooling
    assert mshep_rl.rerank(scorer_with(pooling), ROWS, pooling="min")[0].name == "min"


@pytest.mark.parametrize("pooling", SCORES)
def test_a_scored_file_is_verified_as_the_card_says_without_the_model(pooling, tmp_path):
    write_records(source := tmp_path / "scored.jsonl", mshep_rl.score(scorer_with(pooling), ROWS))
    assert chosen_from(source) == pooling
    assert chosen_from(source, "--pooling min") == "min"


def test_new_scores_replace_the_old_ones_pooling(tmp_path):
    rows = mshep_rl.score(scorer_with("min"), mshep_rl.score(scorer_with("mean"), ROWS))
    write_records(source := tmp_path / "scored.jsonl", rows)
    assert chosen_from(source) == "min" and "step_pooling" not in source.read_text()


def test_scores_with_different_poolings_are_not_compared(tmp_path):
    rows = [ROWS[0] | {"step_scores": [1] * 4}, ROWS[1] | {"step_scores": [1] * 4, "step_pooling": "mean"}]
    write_jsonl(tmp_path / "in.jsonl", rows)
    assert "different poolings (mean, min)" in mshep(f"verify {tmp_path}/in.jsonl").stderr


@pytest.mark.parametrize(("setting", "last_step"), [("", "#### 2"), ("pooling=min", "#### 7")])
def test_search_follows_the_card_unless_told_otherwise(setting, last_step, tmp_path, monkeypatch):
    """The path to 2 has the better mean, and the path to 7 the better lowest step."""
    scores = test_search.SCORES | {"a": 1.0, "x": 0.65}
    scorer = scorer_with("mean", lambda problem, steps: [scores[step.strip()] for step in steps])
    scorer.card.save(tmp_path)
    generator = test_search.Tree()
    generator.close = lambda: None
    monkeypatch.setattr("mshep_rl.cli.evaluate.load_generator", lambda *_: generator)
    monkeypatch.setattr("mshep_rl.cli.evaluate.load_scorer", lambda *_, **__: scorer)
    write_jsonl(source := tmp_path / "in.jsonl", [{"problem": "p", "answer": 7}])
    mshep(f"search policy {tmp_path} {source} beams=4 branches=2 {setting} --task lab --out {tmp_path}/out.jsonl")
    assert json.loads((tmp_path / "out.jsonl").read_bytes())["steps"][-1] == last_step


def test_the_released_models_pool_as_their_authors_do():
    assert {name: load_card(name).pooling for name in released()} == {
        "llama3.1-8b-prm-deepseek-data": "mean",
        "llama3.1-8b-prm-mistral-data": "mean",
        "math-shepherd-mistral-7b-prm": "min",
        "pure-prm-7b": "min",
        "qwen2.5-math-prm-7b": "product",
        "reasonflux-prm-7b": "mean",
        "skywork-o1-open-prm-1.5b": "mean",
        "skywork-o1-open-prm-7b": "mean",
    }
