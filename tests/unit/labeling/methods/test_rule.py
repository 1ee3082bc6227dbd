"""The method `rule`."""

from fractions import Fraction

import pytest

from mshep_rl.labeling import Label
from mshep_rl.labeling.ledger import Ledger
from mshep_rl.labeling.methods.rule import result_of


@pytest.mark.parametrize(
    ("step", "result"),
    [
        ("She makes 9 * 2 = $<<9*2=18>>18 in 1 day.", 18),
        (r"Step 2: \(1/3 \times 18 = 6\) of the 18 go.", 6),
        ("It costs 4 * 300 = $1,200.50.", Fraction("1200.5")),
        (r"so x = -\frac{3}{4}", Fraction(-3, 4)),
        ("Between days 3-5", 5),
        ("x = 3/0", 3),
        ("Let us think.", None),
    ],
)
def test_a_steps_result_follows_its_last_equals_sign_or_is_its_last_number(step, result):
    assert result_of(step) == result


def test_the_rule_takes_the_multiset_of_the_results_so_far():
    samples = [["9", "20", "20"], ["18", "9.0"], ["9", "9"], ["Well.", "9", "So."], ["9", "5"]]
    labels = [[True, False, False], [True, True], [True, False], [False, True, True], [True, False]]
    assert Label(method="rule").create_method().compare(samples, [["9", "18", "18"], ["5"]], Ledger()) == labels
