import json

import pytest

from mshep_rl.data import Columns, Reading, iter_solutions, read_solutions
from mshep_rl.errors import DataError
from tests.helpers import mshep
from tests.unit.data.fakes import JARS, saved

STEPS = {"problem": JARS, "steps": ["a", "b", "c"]}
LABELS = [[True, False, False], [True, True, True]]


def attempts(*fields):
    """A wrong response and a right one."""
    rows = [{"problem": JARS, "answer": "36", "response": f"The answer is {value}"} for value in (35, 36)]
    return [row | own for row, own in zip(rows, fields, strict=True)]


@pytest.mark.parametrize(
    ("key", "values", "columns"),
    [
        ("label", (1, -1), {}),
        ("mistake_index", (1, None), {}),
        ("model_output_solution_first_error_step", (2, "N/A"), {}),
        ("model_output_solution_first_error_step", (2, "N/A"), {"labels": "model_output_solution_first_error_step"}),
        ("slip", (1, -1), {"labels": "slip"}),
        ("slip", (1, ""), {"first_error_from_0": "slip"}),
        ("slip", (2.0, 0), {"first_error_from_1": "slip"}),
    ],
)
@pytest.mark.parametrize("name", ["in.jsonl", "in.csv"])
def test_a_first_error_is_read_from_its_base(key, values, columns, name, tmp_path):
    path = saved(tmp_path, [STEPS | {key: value} for value in values], name)
    assert [row.labels for row in read_solutions(path, reading=Reading(Columns(**columns)))] == LABELS


@pytest.mark.parametrize("values", [(2, 1), (2, 0), (2, None), (2, "N/A"), (3, -1)])
def test_a_first_error_of_unclear_base_is_refused(values, jsonl):
    with pytest.raises(DataError, match="first_error_from_1="):
        read_solutions(jsonl(*(STEPS | {"slip": k} for k in values)), reading=Reading(Columns(labels="slip")))


@pytest.mark.parametrize(
    "rows",
    [
        [{"label": 1, "correct": True}, {"label": 0, "correct": False}],
        [{"label": 1, "correct": True}, {"label": -1, "correct": False}],
        [{"label": 1}, {"label": 0}],
    ],
)
def test_a_label_that_may_be_a_verdict_is_refused(rows, jsonl):
    with pytest.raises(DataError, match="--column correct=label"):
        read_solutions(jsonl(*(STEPS | row for row in rows)))


def test_no_record_is_given_while_its_labels_are_in_doubt(jsonl):
    with pytest.raises(DataError, match="--column correct=label"):
        next(iter_solutions(jsonl(STEPS | {"label": 1}, STEPS | {"label": 0})))


def test_big_bench_mistakes_answer_is_the_models(jsonl):
    (row,) = read_solutions(jsonl({"input": JARS, "steps": ["35"], "answer": "35", "target": "36", "mistake_index": 0}))
    assert (row.answer, row.source_answer, row.labels) == ("36", "35", [False])


def test_a_sampled_solution_takes_no_judgement_from_its_problems_source(jsonl):
    row = STEPS | {"id": "a", "answer": "36", "cut_off": False, "mistake_index": 7, "pred_score": [1, 2], "gt": "3"}
    assert read_solutions(jsonl(row))[0].row() == row


@pytest.mark.parametrize("verdicts", [(False, True), ("FALSE", "TRUE"), ("wrong", "correct"), (0, 1)])
@pytest.mark.parametrize("name", ["in.jsonl", "in.csv"])
def test_a_verdict_under_score_is_no_score(verdicts, name, tmp_path):
    rows = attempts({"score": verdicts[0], "pred_score": 0.9}, {"score": verdicts[1], "pred_score": [0.1]})
    found = read_solutions(saved(tmp_path, rows, name))
    assert [(row.correct, row.score) for row in found] == [(False, 0.9), (True, 0.1)]


def test_scores_of_only_0_and_1_need_the_users_word(jsonl):
    path = jsonl(*attempts({"score": 0.0}, {"score": 1.0}))
    with pytest.raises(DataError, match="--column correct=score"):
        read_solutions(path)
    assert [row.score for row in read_solutions(path, reading=Reading(Columns(score="score")))] == [0, 1]


def test_rows_that_were_held_back_are_given_when_a_skipped_row_settles_the_doubt(jsonl):
    path = jsonl(*attempts({"score": 1}, {"score": 0.5, "copies": -1}))
    assert [row.score for row in read_solutions(path, reading=Reading(skip_bad_rows=True))] == [1]


def test_a_score_of_1_among_others_is_a_score(jsonl):
    assert [row.score for row in read_solutions(jsonl(*attempts({"score": 1}, {"score": 0.5})))] == [1, 0.5]


def test_a_stale_verdict_is_graded_again_unless_it_is_named(jsonl):
    path = jsonl(*attempts({"correct": True}, {"correct": True}))
    done = mshep(f"verify {path} --json")
    assert json.loads(done.stdout)["pass_at_1"] == 0.5 and "`correct` contradicts" in done.stderr
    assert json.loads(mshep(f"verify {path} --json --column correct=correct").stdout)["pass_at_1"] == 1


def test_a_gold_answer_under_correct_is_refused_with_the_flag(jsonl):
    with pytest.raises(DataError, match="--column answer=correct"):
        read_solutions(jsonl({"problem": JARS, "response": "36", "correct": "36"}))


def test_scores_of_only_1_and_minus_1_may_be_verdicts(jsonl):
    path = jsonl(*({"problem": "Add.", "response": "So.", "score": score} for score in (1.0, -1.0)))
    with pytest.raises(DataError, match="--column correct=score"):
        read_solutions(path)
    assert [row.correct for row in read_solutions(path, reading=Reading(Columns(correct="score")))] == [True, False]
