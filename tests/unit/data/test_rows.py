import json

import pytest

from mshep_rl.data import limits, read_problems
from mshep_rl.errors import DataError
from tests.unit.data.fakes import saved_text

ROW = {"question": "Zoë has 600 and doubles it?", "answer": "600*2 = <<600*2=1200>>1200\n#### 1,200"}
LINE = json.dumps(ROW, ensure_ascii=False)


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (LINE, "rows.jsonl"),
        (f"\ufeff{LINE}\r\n\r\n", "rows.jsonl"),
        (f"\n \n{LINE}\n", "rows.json"),
        (json.dumps([ROW], indent=2), "rows.json"),
        (json.dumps([ROW]), "rows.jsonl"),
        (LINE.replace("question", "Question").replace("answer", "ANSWER "), "rows.jsonl"),
    ],
)
def test_json_is_read_however_it_was_saved(tmp_path, content, name):
    (problem,) = read_problems(saved_text(tmp_path, content, name))
    assert (problem.problem, problem.answer) == (ROW["question"], "1200")
    assert problem.solution == "600*2 = 1200\n#### 1,200"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (f'{LINE}\n\n{{"question": \n', "line 3: not JSON"),
        (f'{LINE}\n{{"task": "p"}}', "line 2: no text under `problem`.*task"),
        ('{"problem": "p", "answer": ""}', "line 1: the gold answer is missing"),
        ('{"problem": "p", "answer": NaN}', "line 1: the gold answer must be"),
        ('{"id": 1, "problem": "p", "answer": 1}\n{"id": 1, "problem": "q", "answer": 1}', "line 2: .* id 1"),
        ("3", "line 1: a row must be a JSON object"),
        ("\n", "has no rows"),
        (LINE.encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_broken_file_is_refused_with_its_place(tmp_path, content, message):
    with pytest.raises(DataError, match=f"rows.jsonl.*{message}"):
        read_problems(saved_text(tmp_path, content), need_answers=True)


def test_a_row_past_the_size_limit_is_refused_before_it_is_parsed(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "ROW_SIZE", 100)
    path = tmp_path / "rows.jsonl"
    path.write_text("{" + "x" * 1000)
    with pytest.raises(DataError, match="line 1: the row is past the limit of 100"):
        read_problems(path)


@pytest.mark.parametrize("mark", ",;\t")
def test_a_csv_may_have_any_usual_delimiter(mark, tmp_path):
    (tmp_path / "in.csv").write_text(f'\nproblem{mark}answer\n"Add 1, 2; then 4"{mark}7\n')
    assert read_problems(tmp_path / "in.csv")[0].problem == "Add 1, 2; then 4"


def test_a_decimal_comma_is_ambiguous(tmp_path):
    (tmp_path / "in.csv").write_text("problem;answer\nHalf of 1?;0,5\n")
    with pytest.raises(DataError, match=r"line 2: .* decimal comma"):
        read_problems(tmp_path / "in.csv")
