import pytest
from scipy.stats import binomtest, ttest_rel

from mshep_rl.evaluation.intervals import Estimate, estimate_mean, paired_gain, wilson


@pytest.mark.parametrize("right", [0, 37, 100])
def test_the_interval_is_wilsons(right):
    assert wilson(right / 100, 100) == pytest.approx(
        tuple(binomtest(right, 100).proportion_ci(method="wilson")), abs=1e-6
    )


def test_a_paired_gain_has_students_interval():
    after, before = [1, 1, 0, 1, 1], [0, 1, 0, 0, 1]
    gain = paired_gain(after, before)
    assert gain.mean == pytest.approx(0.4)
    assert gain.interval == pytest.approx(tuple(ttest_rel(after, before).confidence_interval()))


@pytest.mark.parametrize(("values", "mean"), [([None], None), ([0.3, None], 0.3)])
def test_fewer_than_two_known_values_have_no_interval(values, mean):
    assert estimate_mean(values) == Estimate(mean=mean, interval=None)
