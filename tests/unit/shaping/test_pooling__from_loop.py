import pytest

from mshep_rl.shaping.pooling import solution_score


@pytest.mark.parametrize(("pooling", "score"), [("min", 0.2), ("last", 0.5), ("product", 0.08), ("mean", 0.5)])
def test_each_pooling_gives_its_score(pooling, score):
    assert solution_score([0.8, 0.2, 0.5], pooling) == pytest.approx(score)
