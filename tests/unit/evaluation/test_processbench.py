"""Which scores ProcessBench's F1 sets against which threshold."""

import random

import pytest

from mshep_rl.evaluation.processbench import processbench_f1
from tests.unit.evaluation.fakes import candidate, labelled


@pytest.mark.parametrize(
    ("right", "wrong", "pooling", "threshold", "f1"),
    [
        ([0.4, 0.9], [0.4, 0.2], "min", 0.5, 0),
        ([0.4, 0.9], [0.4, 0.2], "last", 0.3, 1),
        ([-1, 3], [-1, -5], "min", -3, 1),
    ],
)
def test_only_a_steps_probability_has_the_threshold_one_half(right, wrong, pooling, threshold, f1):
    found = processbench_f1([labelled(right, -1), labelled(wrong, 1)], pooling=pooling)
    assert (found["threshold"], found["f1"]) == (pytest.approx(threshold), f1)


@pytest.mark.parametrize("seed", range(5))
def test_no_threshold_beats_the_fitted_one(seed):
    rng = random.Random(seed)
    rows = [
        labelled([rng.randint(-9, 9) for _ in range(3)], rng.randint(-1, 2), copies=rng.randint(1, 4))
        for _ in range(60)
    ]
    assert processbench_f1(rows)["f1"] == max(processbench_f1(rows, k / 2)["f1"] for k in range(-20, 21)) > 0


def test_a_solution_counts_as_often_as_it_was_sampled():
    found = processbench_f1([labelled([0.1], 0, copies=3), labelled([0.9], 0), labelled([0.9], -1, copies=2)])
    assert (found["wrong_solutions"], found["right_solutions"], found["accuracy_on_wrong"]) == (4, 2, 0.75)


def test_processbench_f1_needs_the_exact_first_wrong_step():
    wrong = [
        candidate("7", scores, labels=[True, False]) for scores in ([0.6, 0.4], [0.4, 0.4], [0.6, 0.6], [0.4, 0.9])
    ]
    right = [candidate("7", scores, labels=[True, True]) for scores in ([0.5, 0.5], [0.9, 0.4])]
    found = processbench_f1(wrong + right, 0.5)
    assert (found["accuracy_on_wrong"], found["accuracy_on_right"], found["f1"]) == (0.25, 0.5, pytest.approx(1 / 3))
    assert processbench_f1(wrong + right, 0)["f1"] == 0
