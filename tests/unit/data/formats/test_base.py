import json

import pytest

from mshep_rl.data import read_solutions
from tests.helpers import mshep
from tests.unit.data.fakes import JARS


@pytest.mark.parametrize(
    "rows",
    [
        [{"response": ["\\boxed{36}"] * 2, "finish_reasons": ["stop", "length"]}],
        [{"response": ["\\boxed{36}"] * 2, "is_reasoning_complete": [True, False]}],
        [{"response": "\\boxed{36}", "finish_reason": reason} for reason in ("stop", "length")],
    ],
)
def test_a_response_that_did_not_finish_is_wrong(rows, jsonl):
    file = jsonl(*({"problem": JARS, "answer": "36"} | row for row in rows))
    assert json.loads(mshep(f"verify {file} --json").stdout)["pass_at_1"] == 0.5


def test_a_blank_cell_under_copies_is_one_copy(jsonl):
    rows = [{"problem": "p", "answer": 4, "steps": ["4"], "copies": copies} for copies in (None, "", " 3")]
    assert [row.copies for row in read_solutions(jsonl(*rows))] == [1, 1, 3]
