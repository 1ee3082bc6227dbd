import pytest

from mshep_rl.data import Columns, Reading, read_problems, read_solutions, write_records
from mshep_rl.data.readers import solutions_from
from mshep_rl.errors import DataError
from tests.unit.data.fakes import JARS, saved

ATTEMPT = {"question": JARS, "response": "The answer is 35", "answer": "35"}


@pytest.mark.parametrize("name", ["Correct Answer", "expected_answer", "groundTruth", "target", "golden", "标准答案"])
def test_a_column_that_names_the_gold_answer_is_read(name, tmp_path):
    assert read_problems(saved(tmp_path, [{"Question": JARS, name: "36"}], "in.csv"))[0].answer == "36"


def test_a_column_of_correct_answers_wins_over_the_worked_solution(jsonl):
    row = {"Question": JARS, "Correct Answer": "36", "Solution": "4*9=35 so the answer is 35"}
    assert read_problems(jsonl(row))[0].answer == "36"


@pytest.mark.parametrize(
    "name", ["target", "gt", "Reference Answer", "true_answer", "final_answer", "label", "reference"]
)
def test_two_columns_that_differ_are_refused_by_name(name, jsonl):
    with pytest.raises(DataError, match=f"`answer` and `{name}` differ.*--column answer="):
        read_solutions(jsonl(ATTEMPT | {name: "36"}))


@pytest.mark.parametrize(
    "row",
    [
        {"input": JARS, "steps": ["So the answer is 35"], "answer": "35", "target": "36"},
        {"id": "a", "problem": JARS, "answer": "35", "steps": ["35"], "gold": "36"},
        ATTEMPT | {"solution": "4*9 = \\boxed{36}"},
        {"problem": JARS, "solution": "\\boxed{36}", "target": "French"},
        ATTEMPT | {"correct": False},
    ],
)
def test_an_answer_that_may_be_a_models_is_refused_from_a_file_and_from_python(row, jsonl):
    for rows in (jsonl(row), [row]):
        with pytest.raises(DataError, match="--column answer="):
            solutions_from(rows, Reading())


def test_columns_that_agree_in_value_are_one_answer(jsonl):
    row = ATTEMPT | {"target": "35.0", "label": 1, "reference": "Book 2, page 7"}
    assert read_solutions(jsonl(row))[0].answer == "35"


def test_a_named_column_decides_for_later_readers_too(jsonl, tmp_path):
    rows = read_solutions(jsonl(ATTEMPT | {"target": "36"}), reading=Reading(Columns(answer="answer")))
    write_records(tmp_path / "out.jsonl", rows)
    assert read_solutions(tmp_path / "out.jsonl")[0].answer == "35"


def test_a_checkers_target_is_no_rival(jsonl):
    row = {"problem": "Make 24.", "answer": "3*8", "target": 24}
    (found,) = read_problems(jsonl(row), reading=Reading(answers_as_given=True))
    assert (found.answer, found.target) == ("3*8", 24)


def test_a_judged_solution_gives_no_gold_answer(jsonl):
    assert read_problems(jsonl({"problem": JARS, "solution": "\\boxed{35}", "is_correct": False}))[0].answer is None


def test_candidates_with_two_gold_answers_are_refused(jsonl):
    with pytest.raises(DataError, match=r"line 2: the gold answer is '36', but '35'"):
        read_solutions(jsonl(ATTEMPT, ATTEMPT | {"answer": "36"}))


@pytest.mark.parametrize("more", [{}, {"id": "a"}])
def test_a_problems_number_is_not_its_text(more, jsonl):
    with pytest.raises(DataError, match=r"only a number.*question.*--column problem="):
        read_problems(jsonl(more | {"problem": "12", "question": JARS, "answer": "36"}))


@pytest.mark.parametrize("more", [{}, {"id": "a", "source": "a list of primes"}])
def test_a_number_with_no_other_text_beside_it_is_a_problem(more, jsonl):
    assert [row.problem for row in read_problems(jsonl(more | {"problem": "17", "answer": "1"}))] == ["17"]


@pytest.mark.parametrize(
    ("gold", "column"),
    [
        ({"reward_model": {"ground_truth": "3.5"}}, "reward_model.ground_truth"),
        ({"metadata": {"ground_truth": "3.5"}}, "metadata.ground_truth"),
        ({"reward_model.ground_truth": "3.5"}, "reward_model.ground_truth"),
        *(({name: "So \\boxed{3.5}"}, name) for name in ("solution", "Gold Solution", "ground_truth_solution")),
        *(({name: "3.5"}, name) for name in ("gts", "label_answer")),
    ],
)
def test_a_models_answer_does_not_win_over_a_gold_answer_elsewhere(gold, column, jsonl):
    path = jsonl({"question": JARS, "response": "The answer is 1/2", "answer": "1/2"} | gold)
    with pytest.raises(DataError, match="differ, and either could be the gold answer"):
        read_solutions(path)
    assert read_solutions(path, reading=Reading(Columns(answer=column)))[0].answer == "3.5"


def test_the_answer_beside_a_pool_is_no_models_so_a_stray_box_in_the_solution_is_no_rival(jsonl):
    row = {"problem": JARS, "solution": "\\boxed{B}", "answer": "36", "generations": ["36", "35"]}
    solutions = read_solutions(jsonl(row), reading=Reading(Columns(response="generations")))
    assert [solution.answer for solution in solutions] == ["36", "36"]
    assert solutions_from([solution.row() for solution in solutions], Reading()) == solutions
