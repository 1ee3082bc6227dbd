import pytest

from mshep_rl.data import read_solutions, write_jsonl
from mshep_rl.errors import DataError


def deep_and_wide_tree():
    node = {"text": "a", "mc_value": 1, "children": [{"text": str(k), "mc_value": 1} for k in range(25_000)]}
    for _ in range(100):
        node = {"text": "a", "mc_value": 1, "children": [node]}
    return {"reasoning_steps": node}


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        (lambda: {"response": ["1"] * 70_000}, "65,536 candidates"),
        (lambda: {"response": ["1"] * 2000} | {f"k{k}": 0 for k in range(2000)}, "2,000,000 fields"),
        (deep_and_wide_tree, "2,000,000 steps"),
    ],
    ids=["candidates", "fields", "tree"],
)
def test_a_small_row_that_would_unfold_into_gigabytes_is_refused(tmp_path, fields, cause):
    source = tmp_path / "in.jsonl"
    write_jsonl(source, [{"problem": "p", "answer": "1"} | fields()])
    with pytest.raises(DataError, match=f"line 1: .* past the limit of {cause}"):
        read_solutions(source)
