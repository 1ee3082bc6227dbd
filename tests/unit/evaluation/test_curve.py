import json
from math import comb

import pytest

from mshep_rl.errors import DataError
from mshep_rl.evaluation import pools_of
from mshep_rl.evaluation.curve import CurvePoint, accuracy_curve
from mshep_rl.tasks import Task
from tests.unit.evaluation.fakes import POOL_WITH_COPIES, candidate, sampled


def test_accuracy_against_n_averages_over_draws():
    pool = [candidate("7", [0.9, 0.9])] * 2 + [candidate(str(k)) for k in range(4)]
    curve = accuracy_curve(pools_of(pool, Task(), ["prm"]), draws=1500)
    assert [point.n for point in curve] == [1, 2, 4, 6]
    for point in curve:
        any_right = 1 - comb(4, point.n) / comb(6, point.n)
        assert point.accuracies["prm"] == point.accuracies["pass_at_n"] == pytest.approx(any_right, abs=0.03)


def test_the_curve_draws_samples_and_not_rows():
    curve = accuracy_curve(pools_of(POOL_WITH_COPIES, Task(), ["prm"]), draws=1500)
    assert [point.n for point in curve] == [1, 2, 4, 8]
    assert curve[0].accuracies["self_consistency"] == curve[0].accuracies["pass_at_n"] == 0.75
    for point in curve:
        n = point.n
        assert point.accuracies["pass_at_n"] == pytest.approx(1 - comb(2, n) / comb(8, n), abs=0.03)
        # Either wrong candidate outscores the right one.
        assert point.accuracies["prm"] == pytest.approx(comb(6, n) / comb(8, n), abs=0.03)


def test_more_copies_than_could_be_drawn_are_refused():
    with pytest.raises(DataError, match="1,000,000,000 samples by their `copies`"):
        accuracy_curve(pools_of([sampled(4, copies=10**9)], Task(), []))


def test_a_saved_point_is_read_back_as_it_was():
    point = accuracy_curve(pools_of(POOL_WITH_COPIES, Task(), ["prm"]))[-1]
    assert CurvePoint.from_json(json.loads(json.dumps(point.as_json()))) == point
