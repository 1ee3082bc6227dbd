import pytest

from mshep_rl.data import Columns, Reading, read_problems, write_records
from mshep_rl.data.formats import to_record
from mshep_rl.errors import DataError
from tests.unit.data.fakes import saved

STEM = "Which is a multiple of 13?"
TEXTS = ["81", "87", "91", "97"]
LETTERED = [f"({letter}) {text}" for letter, text in zip("ABCD", TEXTS, strict=True)]
WHOLE = "\n".join([STEM, *LETTERED])


@pytest.mark.parametrize(
    "fields",
    [
        {"options": LETTERED, "answer": "C"},
        {"Options": "\n".join(LETTERED), "Answer": "C"},
        {"choices": [81, 87, 91, 97], "answer": "C"},
        {"choices": TEXTS, "subject": "algebra", "answer": 2},
        {"choices": {"text": TEXTS, "label": list("ABCD")}, "answerKey": "C"},
        {"options": [{"label": k, "text": text} for k, text in zip("ABCD", TEXTS, strict=True)], "answer": "C"},
        {"options": dict(zip("ABCD", TEXTS, strict=True)), "correct": "C"},
        {"options": LETTERED, "label": "C"},
        dict(zip("ABCD", TEXTS, strict=True)) | {"E": "", "answer": "C"},
        {f"Option {k}": text for k, text in enumerate(TEXTS, 1)} | {"Correct Option": "C"},
        {"question": WHOLE, "options": TEXTS, "answer": "C"},
    ],
)
@pytest.mark.parametrize("name", ["in.jsonl", "in.csv"])
def test_options_join_their_question_once(fields, name, tmp_path):
    rows = read_problems(saved(tmp_path, [{"question": STEM} | fields], name))
    write_records(tmp_path / "out.jsonl", rows)
    assert (rows[0].problem, rows[0].answer) == (WHOLE, "C") and read_problems(tmp_path / "out.jsonl") == rows


def test_options_get_no_letters_if_the_gold_answer_is_a_value():
    found = to_record({"problem": STEM, "options": TEXTS[1:3], "answer": 91}, Reading())
    assert (found["problem"], found["answer"]) == (f"{STEM}\n- 87\n- 91", "91")


def test_one_stem_with_other_options_is_another_problem(jsonl):
    first, second = read_problems(jsonl(*({"problem": STEM, "options": o, "answer": "B"} for o in (TEXTS, TEXTS[1:]))))
    assert first.id != second.id


def test_an_index_with_no_known_base_is_refused(jsonl):
    with pytest.raises(DataError, match="from 0 or from 1"):
        read_problems(jsonl({"problem": STEM, "options": TEXTS, "answer": 3}))


def test_options_under_another_name_are_asked_for(jsonl, caplog):
    path = jsonl({"problem": STEM, "alternatives": TEXTS, "answer": "C"})
    assert read_problems(path)[0].problem == STEM and "--column options=NAME" in caplog.text
    assert read_problems(path, reading=Reading(Columns(options="alternatives")))[0].problem == WHOLE


@pytest.mark.parametrize(
    "fields",
    [
        {"a": 7, "b": 13},
        {"answer_a": "It is 91", "answer_b": "It is 90"},
        {"options": {"temperature": 1}},
        {"choices": [{"message": {"content": "91"}}]},
        {"options": []},
    ],
)
def test_other_columns_stay_out_of_the_question(fields):
    assert to_record({"problem": STEM, "answer": "91"} | fields, Reading())["problem"] == STEM


@pytest.mark.parametrize(("stored", "gold"), [(2, "C"), ("2", "2")])
def test_a_quoted_option_is_not_taken_for_mmlus_index(stored, gold, jsonl):
    row = {"question": "Add 1 and 1.", "subject": "algebra", "choices": ["1", "2", "5", "7"], "answer": stored}
    assert read_problems(jsonl(row))[0].answer == gold
