import pytest

from mshep_rl.scoring.stock import response_in


@pytest.mark.parametrize("end", ["<|im_end|><|endoftext|>", "<|im_end|>\n<|endoftext|>", "</s><pad><pad>"])
def test_no_end_token_is_scored(end):
    assert response_in(f"Why?\nIt is 7{end}", "Why?\n") == "It is 7"
