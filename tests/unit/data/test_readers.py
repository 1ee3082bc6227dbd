import json
import tracemalloc

import pytest

import mshep_rl
from mshep_rl.data import Reading, iter_problems, read_problems, read_solutions, write_jsonl, write_records
from mshep_rl.data.convert import convert
from mshep_rl.errors import DataError
from mshep_rl.records import Solution
from mshep_rl.tasks import Task
from tests import user_code
from tests.helpers import mshep
from tests.unit.data.fakes import GOOD, saved, saved_text


def test_a_round_trip_keeps_unknown_fields_and_adds_none(tmp_path):
    row = {"id": "7", "problem": "p\u2028q", "answer": None, "steps": ["a"], "Mine": {"x": 1}}
    write_records(tmp_path / "out.jsonl", read_solutions(saved_text(tmp_path, json.dumps(row))))
    assert json.loads((tmp_path / "out.jsonl").read_bytes()) == row
    assert read_solutions(tmp_path / "out.jsonl")[0].row() == row


def test_labels_must_match_the_steps(tmp_path):
    with pytest.raises(DataError, match="line 1: labels has 1 values for 2 steps"):
        read_solutions(saved_text(tmp_path, '{"problem": "p", "steps": ["a", "b"], "labels": [true]}'))


def test_rows_come_before_the_file_is_read_to_its_end(tmp_path):
    rows = iter_problems(saved(tmp_path, [GOOD, "broken"]))
    assert next(rows).answer == "3"
    with pytest.raises(DataError, match="line 2"):
        next(rows)


def test_an_empty_gold_answer_is_reported_on_reading(tmp_path, caplog):
    read_problems(saved(tmp_path, [GOOD, {"problem": "Q", "final_answer": " "}]))
    assert "in 1 of 2 rows, the gold answer is missing or empty (line 2)" in caplog.text


def test_gold_answers_stay_as_the_file_has_them_through_any_later_reader(tmp_path):
    golds = ["a #### 1,200", " 007\n", "def f():\n    return x", "$", ["b", "é"], True, 7.5, None]
    write_jsonl(tmp_path / "in.jsonl", [{"question": f"q{k}", "answer": gold} for k, gold in enumerate(golds)])
    reading = Reading().for_task(Task(checker=user_code.same_words))
    rows = read_problems(tmp_path / "in.jsonl", need_answers=True, reading=reading)
    assert [row.answer for row in rows] == [*golds[:4], '["b", "é"]', "true", "7.5", None]
    write_records(f"{tmp_path}/out.jsonl", [Solution(**row.row(), steps=["x"]) for row in rows])
    for read in (read_problems, read_solutions):
        assert [row.answer for row in read(tmp_path / "out.jsonl", need_answers=True)] == [row.answer for row in rows]


def test_records_that_were_read_without_the_checkers_task_get_a_warning(tmp_path, caplog):
    write_jsonl(tmp_path / "in.jsonl", [{"problem": "p", "answer": "\\boxed{x}", "response": "\\boxed{x}"}])
    task = {"checker": user_code.same_words}
    for given in (task, None):
        (row,) = mshep_rl.label(
            None, mshep_rl.read_solutions(tmp_path / "in.jsonl", task=given), task, method="outcome"
        )
        assert row.correct == bool(given) != ("give the task to whatever first reads" in caplog.text)


@pytest.mark.parametrize(("rule", "warned"), [("marker", True), ("line", False)])
def test_responses_that_come_out_as_one_step_are_warned_of(rule, warned, jsonl, tmp_path):
    source = jsonl({"problem": "Why?", "answer": 1, "response": "a\nb"})
    said = mshep(f"convert {source} {tmp_path}/out.jsonl --step-rule {rule}").stderr
    assert ("1 of 1 responses come out as one step" in said) == warned


def test_the_candidates_copies_of_a_long_problem_are_never_all_held(tmp_path):
    source = tmp_path / "in.jsonl"
    write_jsonl(source, [{"problem": "x " * 50_000, "answer": "1", "response": ["1"] * 300}])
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
    source = tmp_path / "in.jsonl"
    write_jsonl(source, rows)
    counts = convert(str(source), tmp_path / "out.jsonl", "trl", Reading(skip_bad_rows=True))
    assert (counts["skipped"], counts["written"]) == (1, 2)
