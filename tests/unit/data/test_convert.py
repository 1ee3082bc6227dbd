import json
import random

import pytest

from mshep_rl.data import limits, read_solutions, write_jsonl
from mshep_rl.data.convert import convert
from mshep_rl.errors import ConfigError, DataError
from tests.helpers import mshep
from tests.unit.data.fakes import GOOD, saved


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
@pytest.mark.parametrize("to", ["records", "trl", "math-shepherd"])
def test_a_round_trip_loses_no_step_or_label(tmp_path, to, suffix):
    draw, pieces = random.Random(0), ["ки", " ки\n", "кино", " +", " -", "\n", "Step 1: ", "Step 2:", "?", "é", "x "]

    def text():
        return "a" + "".join(draw.choices(pieces, k=draw.randint(0, 5))) + "z"

    rows = [
        {"id": f"p{k}", "problem": text(), "answer": "1", "steps": [text() for _ in labels], "labels": labels, "own": k}
        for k in range(200)
        for labels in [[draw.random() < 0.5 for _ in range(draw.randint(1, 4))]]
    ]
    convert(str(saved(tmp_path, rows)), tmp_path / f"out.{suffix}", to)
    back = [{key: s.row()[key] for key in rows[0]} for s in read_solutions(tmp_path / f"out.{suffix}")]
    assert back == rows


@pytest.mark.parametrize("to", ["trl", "math-shepherd"])
def test_stripped_steps_do_not_run_together_when_they_are_read_again(tmp_path, to):
    row = {"problem": "Add?", "steps": ["It is 1", " 2 more"], "joined_as_is": True, "labels": [True, False]}
    source = tmp_path / "in.jsonl"
    write_jsonl(source, [row])
    convert(str(source), tmp_path / "out.jsonl", to)
    assert read_solutions(tmp_path / "out.jsonl")[0].text == "It is 1\n2 more"


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"input": "Q? Step 1: a ки", "label": "Q? Step 1: b +"}, "differ in more than their tags"),
        ({"input": "Q? Step 1: a ки", "label": "Q? Step 1: a ?"}, "where \\+ or - belongs"),
        ({"prompt": "Q", "completions": ["a"], "labels": [True, False]}, "2 values for 1 steps"),
        ({"problem": "Q", "steps": ["a"], "label": 1}, "must be -1 or the index"),
        ({"question": "Q", "response": ["a"], "pred_score": [[1], [2]]}, "2 values for 1 responses"),
        ({"problem": "Q", "Problem": "R", "steps": ["a"]}, "differ only in letter case"),
        (GOOD | {"answer": "First we add.\nThen we stop."}, "marks no single answer"),
        (GOOD | {"steps": ["a"] * (limits.STEPS + 1)}, "limit of 10,000 steps"),
        (GOOD | {"steps": ["a" * (limits.TEXT_SIZE + 1)]}, "limit of 2,000,000 characters"),
    ],
)
def test_a_broken_row_stops_the_work_or_is_skipped_aloud(tmp_path, row, message):
    path, out = saved(tmp_path, [GOOD, row]), tmp_path / "out.jsonl"
    with pytest.raises(DataError, match=f"rows.jsonl, line 2: .*{message}"):
        convert(str(path), out)
    assert list(tmp_path.iterdir()) == [path]
    result = mshep(f"convert {path} {out} --skip-bad-rows --json")
    assert json.loads(result.stdout)["skipped"] == 1 and "line 2" in result.stderr


def test_the_input_is_never_overwritten(tmp_path):
    path = saved(tmp_path, [GOOD])
    with pytest.raises(ConfigError, match="is the input"):
        convert(str(path), path)


def test_a_shard_of_the_input_is_never_overwritten(tmp_path):
    shard = saved(tmp_path, [GOOD], "train-0.parquet")
    assert "is the input" in mshep(f"convert {tmp_path} {shard}").stderr
