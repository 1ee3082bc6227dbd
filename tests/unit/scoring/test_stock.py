import pytest

from mshep_rl.scoring import stock
from mshep_rl.scoring.stock import response_in


@pytest.mark.parametrize("end", ["<|im_end|><|endoftext|>", "<|im_end|>\n<|endoftext|>", "</s><pad><pad>"])
def test_no_end_token_is_scored(end):
    assert response_in(f"Why?\nIt is 7{end}", "Why?\n") == "It is 7"


@pytest.mark.parametrize(
    "label",
    [
        *(1003, 1003.0, " 1003\n", "1+2\n#### 1,003", "#### 1003.", "1+2\n#### 1003\nThe answer is: 1003"),
        *("So\nit is $\\boxed{1003}$.", "\\boxed{1003}, that is, \\boxed{1003}", "1+2\nThe answer is: 1003"),
    ],
)
def test_a_label_may_be_a_worked_solution(label):
    assert stock.gold_in(label) == "1003"
