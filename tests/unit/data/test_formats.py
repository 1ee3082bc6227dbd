"""Other people's formats, in rows written for these tests."""

import csv
import gzip
import json
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from mshep_rl.data import Columns, Reading, iter_problems, limits, read_problems, read_solutions, write_jsonl
from mshep_rl.data.convert import convert
from mshep_rl.errors import ConfigError, DataError
from tests.helpers import mshep


def option(text, rating):
    return {"text": text, "rating": rating}


def shepherd(text, *signs):
    """`@` stands where the tag, or its sign, goes."""
    return {"input": text.replace("@", "ки"), "label": text.replace("@", "{}").format(*signs), "task": "GSM8K"}


PRM800K = {
    "question": {"problem": "Add.", "ground_truth_answer": "3", "pre_generated_steps": ["a", "b", "d"]},
    "label": {
        "steps": [
            {"completions": [option("x", -1), option("a", 1)], "chosen_completion": 1, "human_completion": None},
            {"completions": [option("b", 0)], "chosen_completion": 0, "human_completion": None},
            {"completions": [option("y", -1)], "chosen_completion": None, "human_completion": option("c", None)},
            {"completions": [option("z", 1), option("d", -1)], "chosen_completion": None, "human_completion": None},
        ],
        "finish_reason": "found_error",
    },
}
FORMATS = {
    "math-shepherd": (
        shepherd("Is кино 3 - 1? Step 1: 3 - 1 = +2 @\nStep 2: The answer is: -2 @", "+", "-"),
        {"problem": "Is кино 3 - 1?", "steps": ["Step 1: 3 - 1 = +2", "Step 2: The answer is: -2"]},
        [True, False],
    ),
    "lower-case marker": (shepherd("Add. step 1: a @", "-"), {"problem": "Add.", "steps": ["step 1: a"]}, [False]),
    "no marker": (shepherd("How many? a @\nb @", "+", "+"), {"problem": "How many?", "steps": ["a", "b"]}, [True] * 2),
    "tag in the question": (shepherd("A @ b? Step 1: a @", "+", "-"), {"steps": ["Step 1: a"]}, [False]),
    "trl": (
        {"prompt": "Add.", "completions": ["a\nb", "c"], "labels": [True, False]},
        {"problem": "Add.", "answer": None, "steps": ["a\nb", "c"]},
        [True, False],
    ),
    "prm800k": (PRM800K, {"answer": "3", "steps": ["a", "b", "c", "d"]}, [True, True, True, False]),
    "processbench": (
        {"id": "g-1", "problem": "Add.", "steps": ["a\n\nb", "c", "d"], "label": 1, "final_answer_correct": True},
        {"id": "g-1", "steps": ["a\n\nb", "c", "d"], "correct": True},
        [True, False, False],
    ),
    "processbench, all right": ({"problem": "Add.", "steps": ["a"], "label": -1}, {}, [True]),
}


def saved(tmp_path, rows, name="rows.jsonl"):
    path = tmp_path / name
    if name.endswith(".parquet"):
        pq.write_table(pa.Table.from_pylist(rows), path)
    elif name.endswith(".csv"):
        with path.open("w", encoding="utf-8-sig", newline="") as file:
            cells = ([v if isinstance(v, str) else json.dumps(v) for v in row.values()] for row in rows)
            csv.writer(file).writerows([rows[0], *cells, []])
    elif name.endswith(".gz"):
        path.write_bytes(gzip.compress("\r\n".join(map(json.dumps, rows)).encode()))
    elif name.endswith(".json"):
        path.write_text(json.dumps([{key.upper(): value for key, value in row.items()} for row in rows], indent=1))
    else:
        write_jsonl(path, rows)
    return path


@pytest.mark.parametrize("name", ["rows.jsonl", "rows.json", "rows.parquet", "rows.csv", "rows.jsonl.gz"])
@pytest.mark.parametrize("kind", FORMATS)
def test_each_labelled_format_from_each_kind_of_file(tmp_path, kind, name):
    row, fields, labels = FORMATS[kind]
    (solution,) = read_solutions(saved(tmp_path, [row], name))
    assert ({key: getattr(solution, key) for key in fields}, solution.labels) == (fields, labels)


def test_the_meaning_of_prm800ks_rating_0_is_a_setting(tmp_path):
    (solution,) = read_solutions(saved(tmp_path, [PRM800K]), reading=Reading(neutral="bad"))
    assert solution.labels == [True, False, True, False]


def test_a_pool_gives_each_candidate_its_own_score_and_verdict(tmp_path):
    row = {
        "question": "Add.",
        "answer": 3,
        "response": ["a\nb\n\nc", "d"],
        "pred_score": [[-1.5], [2]],
        "score": [0, 1],
    }
    first, second = read_solutions(saved(tmp_path, [row]))
    assert (first.id, first.answer, first.steps) == (second.id, "3", ["a\nb\n\n", "c"])
    assert [(s.score, s.correct) for s in (first, second)] == [(-1.5, False), (2, True)]


def test_metamathqas_gold_answer_is_how_its_response_ends(tmp_path):
    rows = [{"query": "Add.", "response": f"So\n#### 1,200\nThe answer is: {end}"} for end in ("1,200", "2.5 \\pi")]
    assert [problem.answer for problem in read_problems(saved(tmp_path, rows))] == ["1200", "2.5 \\pi"]
    rows = [{"query": "Add.", "response": "One root is $\\boxed{2}$, so the sum is 5.\nThe answer is: 5"}]
    assert read_problems(saved(tmp_path, rows))[0].answer == "5"


def test_flags_name_a_users_columns(tmp_path):
    path = saved(tmp_path, [{"Exercise": "Add.", "Key": "007", "Work": "a\nb"}], "mine.csv")
    assert "--column problem=NAME" in mshep(f"convert {path} {tmp_path}/out.jsonl").stderr
    flags = "--column problem=exercise --column answer=Key --column response=Work"
    assert mshep(f"convert {path} {tmp_path}/out.jsonl {flags}").exit_code == 0
    (solution,) = read_solutions(tmp_path / "out.jsonl")
    assert (solution.problem, solution.answer, solution.steps) == ("Add.", "007", ["a\n", "b"])
    with pytest.raises(DataError, match="line 2: there is no column `Q`"):
        read_problems(path, reading=Reading(Columns(problem="Q")))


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


def test_math_shepherds_own_row_comes_back_as_it_was(tmp_path):
    row = FORMATS["math-shepherd"][0]
    convert(str(saved(tmp_path, [row])), tmp_path / "records.jsonl")
    convert(str(tmp_path / "records.jsonl"), tmp_path / "out.jsonl", "math-shepherd")
    assert json.loads((tmp_path / "out.jsonl").read_bytes()) == row


def test_openrlhfs_prompts_hold_each_problem_once(tmp_path):
    path = saved(tmp_path, [{"question": "Add.", "answer": 3, "response": ["a", "b"]}])
    assert mshep(f"convert {path} {tmp_path}/out.jsonl --to openrlhf --task lab").exit_code == 0
    row = json.loads((tmp_path / "out.jsonl").read_bytes())
    assert (row["prompt"], row["label"]) == ("Add.\n", "3")
    assert [(p.problem, p.answer) for p in read_problems(tmp_path / "out.jsonl")] == [("Add.", "3")]


GOOD = {"problem": "Add.", "answer": "3", "steps": ["a"]}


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


def test_a_row_past_the_size_limit_is_refused_before_it_is_parsed(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "ROW_SIZE", 100)
    (path := tmp_path / "rows.jsonl").write_text("{" + "x" * 1000)
    with pytest.raises(DataError, match="line 1: the row is past the limit of 100"):
        read_problems(path)


def test_rows_come_before_the_file_is_read_to_its_end(tmp_path):
    rows = iter_problems(saved(tmp_path, [GOOD, "broken"]))
    assert next(rows).answer == "3"
    with pytest.raises(DataError, match="line 2"):
        next(rows)


def test_an_empty_gold_answer_is_reported_on_reading(tmp_path, caplog):
    read_problems(saved(tmp_path, [GOOD, {"problem": "Q", "final_answer": " "}]))
    assert "in 1 of 2 rows, the gold answer is missing or empty (line 2)" in caplog.text


def test_the_input_is_never_overwritten(tmp_path):
    with pytest.raises(ConfigError, match="is the input"):
        convert(str(path := saved(tmp_path, [GOOD])), path)
