import pytest

from mshep_rl.scoring import stock


@pytest.mark.parametrize(
    "label",
    [
        *(1003, 1003.0, " 1003\n", "1+2\n#### 1,003", "#### 1003.", "1+2\n#### 1003\nThe answer is: 1003"),
        *("So\nit is $\\boxed{1003}$.", "\\boxed{1003}, that is, \\boxed{1003}", "1+2\nThe answer is: 1003"),
    ],
)
def test_a_label_may_be_a_worked_solution(label):
    assert stock.gold_in(label) == "1003"
