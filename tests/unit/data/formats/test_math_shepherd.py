import json

from mshep_rl.data.convert import convert
from tests.unit.data.fakes import saved, shepherd


def test_math_shepherds_own_row_comes_back_as_it_was(tmp_path):
    row = shepherd("Is кино 3 - 1? Step 1: 3 - 1 = +2 @\nStep 2: The answer is: -2 @", "+", "-")
    convert(str(saved(tmp_path, [row])), tmp_path / "records.jsonl")
    convert(str(tmp_path / "records.jsonl"), tmp_path / "out.jsonl", "math-shepherd")
    assert json.loads((tmp_path / "out.jsonl").read_bytes()) == row
