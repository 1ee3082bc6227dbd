import pytest
from pydantic import ValidationError

from mshep_rl.errors import DataError
from mshep_rl.records import Problem, Solution, by_problem, distinct_problems, step_fields, wording, wordings


def problem(id="1", text="Add.", **fields):
    return Problem(id=id, problem=text, answer="3", **fields)


def solution(**fields):
    return Solution(**problem().row(), **fields)


def test_a_row_holds_the_fields_that_were_set_and_no_defaults():
    row = {"id": "1", "problem": "Add.", "answer": None, "steps": ["a"], "mine": 7}
    assert Solution(**row).row() == row


def test_work_that_needs_a_gold_answer_names_the_problem_that_has_none():
    with pytest.raises(DataError, match="problem q7 has no gold answer"):
        _ = Problem(id="q7", problem="Add.", answer=None).gold


def test_half_a_surrogate_pair_is_refused():
    with pytest.raises(ValidationError):
        problem(text="\ud83d")


@pytest.mark.parametrize("field", ["labels", "soft_labels", "step_scores"])
def test_a_field_of_the_steps_needs_one_value_for_each(field):
    with pytest.raises(ValidationError, match=f"{field} has 1 values for 2 steps"):
        solution(steps=["a", "b"], **{field: [1]})


def test_steps_that_were_stored_stripped_are_joined_by_line_breaks():
    stripped = solution(steps=["a", "b\n\n", "c"])
    assert (stripped.prefix(1), stripped.text) == ("a\n", "a\nb\n\nc")


@pytest.mark.parametrize("steps", [["a\n", "b ", "c"], ["1,", "2,", "3"], []])
def test_the_pieces_of_a_response_join_back_to_it(steps):
    assert solution(**step_fields(steps)).text == "".join(steps)


def test_records_are_grouped_by_id_in_order_of_first_appearance():
    first, other, second = problem("b", number=1), problem("a"), problem("b", number=2)
    assert by_problem([first, other, second]) == [[first, second], [other]]
    assert distinct_problems([first, other, second]) == [first, other]


def test_a_wording_ignores_spacing_case_and_quotation_marks():
    assert wording("Tom’s  AGE?\n") == wording("tom's age?") != wording("Tim's age?")


def test_a_rephrasing_also_has_the_wording_of_its_original():
    assert wordings(problem(text="Sum.", original_question="Add.")) == {wording("Sum."), wording("Add.")}
