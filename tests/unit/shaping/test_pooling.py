"""Whatever ranks solutions pools their step scores as the scorer's card says."""

import pytest

import mshep_rl
from mshep_rl.data import read_solutions, write_jsonl, write_records
from mshep_rl.scoring.card import Card
from mshep_rl.scoring.encoding import Encoding
from mshep_rl.scoring.scorer import FunctionScorer
from mshep_rl.shaping.pooling import solution_score
from tests.helpers import mshep

SCORES = {
    "min": [0.6, 0.6, 0.6, 0.6],
    "mean": [1, 1, 1, 0.3],
    "product": [0.55, 0.9, 0.9, 0.9],
    "last": [0.1, 0.1, 0.1, 1],
    "sum": [0.5] * 9,
}
"""The candidate that each pooling prefers."""
ROWS = [
    {"problem": "p", "answer": 9, "name": name, "steps": [*map(str, own[:-1]), f"{own[-1]} #### {k}"], "correct": False}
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


@pytest.mark.parametrize(("pooling", "score"), [("min", 0.2), ("last", 0.5), ("product", 0.08), ("mean", 0.5)])
def test_each_pooling_gives_its_score(pooling, score):
    assert solution_score([0.8, 0.2, 0.5], pooling) == pytest.approx(score)
