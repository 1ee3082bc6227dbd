from concurrent.futures import ThreadPoolExecutor

import pytest

from mshep_rl import grade
from mshep_rl.errors import DataError
from mshep_rl.grading import extract_answer, judge
from mshep_rl.tasks import Task


@pytest.mark.parametrize(
    ("response", "gold", "right"),
    [
        ("The answer is: 59", "59", True),
        ("The answer is: 59", "5", False),
        ("#### 1,200", "1200", True),
        ("So the answer is $18.00.", "18", True),
        ("A: 0.5", "1/2", True),
        ("The answer is 3. No wait, the answer is 4.", "4", True),
        ("The answer is 3. No wait, the answer is 4.", "3", False),
        (r"\boxed{\frac{1}{\sqrt{2}}}", r"\frac{\sqrt{2}}{2}", True),
        (r"\boxed{\frac{1}{3}}", r"\frac{1}{2}", False),
        (r"\boxed{12", "12", False),
        ("#### 3 or 4", "4", False),
        ("#### 3, 4", "3", False),
        ("#### 3 4", "7", False),
        ("#### $5 9 apples", "14", False),
        ("It could be 7", "7", False),
        ("", "0", False),
    ],
)
def test_grade(response, gold, right):
    assert grade(response, gold) is right


def test_a_task_can_require_one_form():
    assert extract_answer("The answer is 4", "hashes") is None
    assert extract_answer("The answer is 4\n#### 5", "answer_is") == "4"


def test_a_cut_off_response_has_no_answer():
    verdict = Task().judge("The answer is 1", "1", cut_off=True)
    assert (verdict.correct, verdict.reason) == (False, "no_answer")


def test_an_empty_gold_answer_is_an_error():
    with pytest.raises(DataError, match="gold answer is empty"):
        grade("#### 1", " ")


def test_a_runaway_comparison_is_reported_and_the_grader_goes_on_from_any_thread():
    assert judge("9^{9^{9^{9}}} + x", "x + 1").reason == "timeout"
    with ThreadPoolExecutor(4) as pool:
        verdicts = list(pool.map(lambda k: judge(f"{k} + x", "x + 2").correct, range(4)))
    assert verdicts == [False, False, True, False]


def test_model_text_is_never_run(tmp_path):
    assert not grade(f"#### __import__('os').mkdir('{tmp_path}/made')", "1")
    assert not list(tmp_path.iterdir())
