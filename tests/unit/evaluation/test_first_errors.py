"""Which scores ProcessBench's F1 sets against which threshold."""

import json
import random

import pytest
from scipy.special import expit

from mshep_rl.data import write_records
from mshep_rl.evaluation.processbench import processbench_f1
from mshep_rl.records import Solution
from mshep_rl.scoring.card import Card
from mshep_rl.scoring.encoding import Encoding
from mshep_rl.scoring.loading import load_scorer
from tests.helpers import mshep


def row(scores, first_wrong, **fields):
    labels = [first_wrong < 0 or k < first_wrong for k in range(len(scores))]
    steps = list(map(str, scores))
    return Solution(id="1", problem="p", answer=None, steps=steps, labels=labels, step_scores=scores, **fields)


def test_an_implicit_prm_is_judged_by_the_sigmoid_of_its_running_sum(tmp_path, monkeypatch):
    """No threshold on single steps gets both right. The running sums are 2, 1, 1.2 and 0.3, -0.1, 0."""
    write_records(source := tmp_path / "in.jsonl", [row([2, -1, 0.2], -1), row([0.3, -0.4, 0.1], 1)])
    Card(kind="prm", step_rule="line", encoding=Encoding(readout="implicit")).save(tmp_path)
    scorer = load_scorer(lambda problem, steps: list(map(float, steps)))
    monkeypatch.setattr("mshep_rl.cli.evaluate.load_scorer", lambda *_, **__: scorer)
    found = json.loads(mshep(f"evaluate {tmp_path} {source} --json").stdout)
    assert (found["f1"], found["threshold_fitted"]) == (1, True)
    assert found["threshold"] == pytest.approx((expit(-0.1) + expit(0.3)) / 2)
    given = json.loads(mshep(f"evaluate {tmp_path} {source} --threshold 0.6 --json").stdout)
    assert (given["accuracy_on_wrong"], given["accuracy_on_right"], given["threshold_fitted"]) == (0, 1, False)


@pytest.mark.parametrize(
    ("right", "wrong", "pooling", "threshold", "f1"),
    [
        ([0.4, 0.9], [0.4, 0.2], "min", 0.5, 0),
        ([0.4, 0.9], [0.4, 0.2], "last", 0.3, 1),
        ([-1, 3], [-1, -5], "min", -3, 1),
    ],
)
def test_only_a_steps_probability_has_the_threshold_one_half(right, wrong, pooling, threshold, f1):
    found = processbench_f1([row(right, -1), row(wrong, 1)], pooling=pooling)
    assert (found["threshold"], found["f1"]) == (pytest.approx(threshold), f1)


@pytest.mark.parametrize("seed", range(5))
def test_no_threshold_beats_the_fitted_one(seed):
    rng = random.Random(seed)
    rows = [
        row([rng.randint(-9, 9) for _ in range(3)], rng.randint(-1, 2), copies=rng.randint(1, 4)) for _ in range(60)
    ]
    assert processbench_f1(rows)["f1"] == max(processbench_f1(rows, k / 2)["f1"] for k in range(-20, 21)) > 0


def test_a_solution_counts_as_often_as_it_was_sampled():
    found = processbench_f1([row([0.1], 0, copies=3), row([0.9], 0), row([0.9], -1, copies=2)])
    assert (found["wrong_solutions"], found["right_solutions"], found["accuracy_on_wrong"]) == (4, 2, 0.75)
