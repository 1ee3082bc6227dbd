import json

from mshep_rl.data import read_solutions
from tests.helpers import mshep


def test_evaluate_takes_stop_texts(lab_model, tmp_path):
    (tmp_path / "in.jsonl").write_text('{"problem": "Start 1 ?", "answer": 1}')
    line = f"evaluate {lab_model} {tmp_path}/in.jsonl max_new_tokens=8 --task lab --out {tmp_path}/out.jsonl"
    mshep(line)
    (whole,) = read_solutions(tmp_path / "out.jsonl")
    mshep(f"{line} stop=[{json.dumps(whole.text.split()[-1])}]")
    (stopped,) = read_solutions(tmp_path / "out.jsonl")
    assert whole.cut_off and not stopped.cut_off and whole.text.startswith(stopped.text)
