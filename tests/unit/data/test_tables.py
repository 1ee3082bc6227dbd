import re
from datetime import datetime, time
from zipfile import ZipFile

import pytest
from openpyxl import Workbook

from mshep_rl.data import Columns, Reading, read_problems, read_solutions
from mshep_rl.data.sources import read_rows
from mshep_rl.errors import DataError
from mshep_rl.records import by_problem
from tests.unit.data.fakes import saved_text

CLEAN = [("Add 1, 2; then 4", "7"), ("Sum of 2 and 3", "5")]
TABLE = 'problem@answer\n"Add 1, 2; then 4"@7\nSum of 2 and 3@5\n'


def pairs(path, **options):
    return [(row.problem, row.answer) for row in read_problems(path, reading=Reading(**options))]


def workbook(tmp_path, number_format="General", hidden=(), **sheets):
    book = Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
        sheet["B2"].number_format = number_format
        sheet.sheet_state = "hidden" if name in hidden else "visible"
    book.save(tmp_path / "in.xlsx")
    return tmp_path / "in.xlsx"


@pytest.mark.parametrize("name", ["in.csv", "in.tsv", "in.txt"])
@pytest.mark.parametrize("mark", ",;\t|")
@pytest.mark.parametrize(
    "above",
    ["", "\n", "sep=@\n", '"Week 3" quiz, set A; final, v2\n@\n', "# Exported: today\n", "Question\n", "```csv\n"],
)
def test_a_table_is_read_from_its_header(above, mark, name, tmp_path):
    assert pairs(saved_text(tmp_path, (above + TABLE).replace("@", mark), name)) == CLEAN


def test_a_sep_line_may_name_any_mark(tmp_path):
    assert pairs(saved_text(tmp_path, "sep=@\r\n" + TABLE, "in.csv")) == CLEAN


def test_a_header_is_found_by_the_users_names_and_lines_keep_their_numbers(tmp_path, caplog):
    path = saved_text(tmp_path, "Question,Answer\nExercise,Key\nAdd.,3\nTake.,#REF!\n", "in.csv")
    assert pairs(path, columns=Columns(problem="exercise", answer="Key"), skip_bad_rows=True) == [("Add.", "3")]
    assert "line 2 is taken for the header" in caplog.text and "line 4: `answer` is #REF!" in caplog.text


def test_the_launcher_sees_the_first_line_as_the_header_as_openrlhf_does(tmp_path):
    _, row = next(read_rows(saved_text(tmp_path, "Quiz,Week 3\nprompt,label\nAdd.,3\n", "in.csv")))
    assert list(row) == ["Quiz", "Week 3"]


@pytest.mark.parametrize("text", ['{"problem": "Add.", "answer": 3}', '\ufeff[\n {"problem": "Add.", "answer": 3}]'])
def test_a_txt_file_may_hold_json(text, tmp_path):
    assert pairs(saved_text(tmp_path, text, "in.txt")) == [("Add.", "3")]


@pytest.mark.parametrize(
    "line",
    ["Total,,12", ",TOTAL:,12", "3,Grand total,12", "Average,2,6", ",Total (2 problems),12", "合计,,12", "Summe,12"],
)
def test_a_row_of_totals_is_left_out_aloud(line, tmp_path, caplog):
    text = f'topic,problem,answer\n,,-\nAverage,"Add 1, 2; then 4",7\nsum,Sum of 2 and 3,5\n{line}\n'
    assert pairs(saved_text(tmp_path, text, "in.csv")) == CLEAN and "line 5 is a row of totals" in caplog.text


def test_a_row_of_totals_is_refused_outside_a_table(jsonl):
    with pytest.raises(DataError, match="row of totals"):
        read_problems(jsonl({"problem": "Total", "answer": 12}))


@pytest.mark.parametrize("column", range(1, 4))
@pytest.mark.parametrize(
    "cell", ["#DIV/0!", "#NAME?", "#ЗНАЧ!", "Err:502", "########", "=SUM(B2:B9)", "2-Jan", "1.23457E+11"]
)
def test_what_a_spreadsheet_has_spoilt_is_refused(cell, column, tmp_path):
    cells = ["p1", "Add.", "3", "It is 3"]
    cells[column] = cell
    with pytest.raises(DataError, match=r"line 2: .*spreadsheet's error"):
        read_solutions(saved_text(tmp_path, "id,problem,answer,response\n" + ",".join(cells), "in.csv"))


@pytest.mark.parametrize("gold", ["#FF0000", "007", "6.022E+23", "1,200", "2, 3", "(1, 2)", "3.142", "5!"])
def test_a_gold_answer_that_only_looks_odd_is_kept(gold, tmp_path):
    assert pairs(saved_text(tmp_path, f'problem,answer\nAdd.,"{gold}"', "in.csv")) == [("Add.", gold)]


@pytest.mark.parametrize(
    ("mark", "gold"),
    [(";", "0,5"), (";", "1.200"), (";", "1,200"), (",", "12,5"), ("\t", "1.234,5 €"), (",", "(7)"), (",", "7-")],
)
def test_a_number_that_can_be_read_in_two_ways_is_refused(mark, gold, tmp_path):
    with pytest.raises(DataError, match=r"line 2: `Correct Answer` .* (decimal comma|negative)"):
        pairs(saved_text(tmp_path, f'problem{mark}Correct Answer\nAdd.{mark}"{gold}"', "in.csv"))


def test_a_bare_comma_among_latex_is_a_list(tmp_path):
    assert pairs(saved_text(tmp_path, 'problem,answer\nArea?,\\pi\nRoots?,"1,2"', "in.csv"))[1] == ("Roots?", "1,2")


@pytest.mark.parametrize(("cell", "score"), [("0,75", 0.75), ("75%", 0.75), ("−2", -2), ("(2.5)", -2.5), ("2-", -2)])
def test_a_score_is_a_number_however_it_is_written(cell, score, tmp_path):
    (row,) = read_solutions(saved_text(tmp_path, f"problem;answer;response;score\nAdd.;3;3;{cell}", "in.csv"))
    assert row.score == score


def test_a_stray_space_does_not_part_a_problems_candidates(tmp_path):
    text = "problem,answer,response\nAdd é.,3,a\nAdd\xa0e\u0301. ,3.0,b\nadd é.,3,c\n"
    assert [len(pool) for pool in by_problem(read_solutions(saved_text(tmp_path, text, "in.csv")))] == [2, 1]


@pytest.mark.parametrize(
    ("value", "number_format", "gold"),
    [
        (72.0, "General", "72"),
        (0.1 + 0.2, "General", "0.3"),
        (1e-7, "0.00E+00", "0.0000001"),
        (1234.5, "#,##0", "1234.5"),
        (0.35, "0%", "35%"),
        (35, '0"%"', "35"),
        (4 / 3, "# ?/?", "4/3"),
        ("007", "@", "007"),
        (0, "General", "0"),
    ],
)
def test_a_workbooks_cell_is_read_as_it_was_typed(value, number_format, gold, tmp_path):
    assert pairs(workbook(tmp_path, number_format, Quiz=[["problem", "answer"], ["Add.", value]])) == [("Add.", gold)]


@pytest.mark.parametrize(
    ("value", "number_format"), [(datetime(2024, 1, 2), "d-mmm"), (time(3, 4), "h:mm"), ("=6*4", "0"), ("#NUM!", "0")]
)
def test_a_workbooks_date_error_or_uncalculated_formula_is_refused(value, number_format, tmp_path):
    with pytest.raises(DataError, match=r"sheet Quiz row 2: .*spreadsheet's error"):
        pairs(workbook(tmp_path, number_format, Quiz=[["problem", "answer"], ["Add.", value]]))


def test_a_text_that_a_workbook_has_cut_short_is_refused(tmp_path):
    with pytest.raises(DataError, match="CUT_AT_THE_CELL_LIMIT"):
        read_solutions(workbook(tmp_path, Quiz=[["problem", "answer", "response"], ["Add.", 3, "So. " * 9000]]))


def test_a_formula_gives_the_value_that_was_saved_with_it(tmp_path):
    path = workbook(tmp_path, Quiz=[["problem", "answer"], ["Add.", "=6*4"]])
    with ZipFile(path) as plain, ZipFile(tmp_path / "calculated.xlsx", "w") as calculated:
        for name in plain.namelist():
            calculated.writestr(name, re.sub(rb"</f><v ?(/>|></v>)", b"</f><v>24</v>", plain.read(name)))
    assert pairs(tmp_path / "calculated.xlsx") == [("Add.", "24")]


def test_a_workbook_gives_its_one_visible_table(tmp_path):
    notes = [["Columns", "Meaning"], ["problem", "the text"], ["answer", "the gold answer"]]
    table = [
        ["Week 3"],
        [],
        [None, "Problem", "Answer"],
        *([None, *pair] for pair in CLEAN),
        ["Total", None, "=SUM(C4:C5)"],
    ]
    assert pairs(workbook(tmp_path, hidden=["Old"], Notes=notes, Old=table[:4], Quiz=table, Empty=[])) == CLEAN


def test_a_workbook_of_two_tables_is_refused(tmp_path):
    table = [["problem", "answer"], *CLEAN]
    with pytest.raises(DataError, match="sheets Train, Test"):
        pairs(workbook(tmp_path, Train=table, Test=[["Question", "Correct Answer"], *CLEAN]))


@pytest.mark.parametrize("name", ["in.xlsx", "in.xls"])
def test_a_file_that_is_no_workbook_is_refused(name, tmp_path):
    with pytest.raises(DataError, match=r"not readable as an \.xlsx"):
        pairs(saved_text(tmp_path, TABLE, name))


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("name", ["in.txt", "in.csv"])
def test_excels_unicode_text_is_read_but_not_passed_to_openrlhf(encoding, name, tmp_path):
    path = saved_text(tmp_path, ("\ufeff" + TABLE.replace("@", "\t").replace("\n", "\r\n")).encode(encoding), name)
    assert pairs(path) == CLEAN
    with pytest.raises(DataError, match="not UTF-8"):
        list(read_rows(path))


def test_a_txt_file_in_utf_16_may_hold_json(tmp_path):
    assert pairs(saved_text(tmp_path, '{"problem": "加。", "answer": 3}'.encode("utf-16"), "in.txt")) == [("加。", "3")]


@pytest.mark.parametrize("label", ["Gesamtergebnis", "Total général", "Общий итог", "総計"])
def test_a_pivot_tables_total_is_left_out(label, tmp_path):
    assert pairs(saved_text(tmp_path, f"{TABLE}{label}@12\n".replace("@", ","), "in.csv")) == CLEAN


def test_a_subtraction_under_the_topic_sum_is_no_total(tmp_path):
    assert pairs(saved_text(tmp_path, "topic,problem,answer\nSum,12-5,7\n", "in.csv")) == [("12-5", "7")]
