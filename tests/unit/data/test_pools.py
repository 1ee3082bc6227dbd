"""A row with many candidates takes memory in proportion to its own size."""

import tracemalloc

import pytest

from mshep_rl.data import Reading, read_solutions, write_jsonl
from mshep_rl.data.convert import convert
from mshep_rl.errors import DataError


def test_the_candidates_copies_of_a_long_problem_are_never_all_held(tmp_path):
    write_jsonl(source := tmp_path / "in.jsonl", [{"problem": "x " * 50_000, "answer": "1", "response": ["1"] * 300}])
    tracemalloc.start()
    try:
        written = convert(str(source), tmp_path / "out.jsonl")["written"]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert written == 300 and peak < (tmp_path / "out.jsonl").stat().st_size / 5


def test_a_pool_with_one_bad_candidate_is_skipped_whole(tmp_path):
    pool = {"problem": "p", "answer": "1", "response": ["1", "2"]}
    rows = [pool | {"labels": [[True], None]}, pool | {"labels": [[True], [False]]}]
    write_jsonl(source := tmp_path / "in.jsonl", rows)
    figures = convert(str(source), tmp_path / "out.jsonl", "trl", Reading(skip_bad_rows=True))
    assert (figures["skipped"], figures["written"]) == (1, 2)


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
    write_jsonl(source := tmp_path / "in.jsonl", [{"problem": "p", "answer": "1"} | fields()])
    with pytest.raises(DataError, match=f"line 1: .* past the limit of {cause}"):
        read_solutions(source)
