import json
import random
from pathlib import Path

import pytest

from mshep_rl import grade
from mshep_rl.errors import DataError, UserCodeError
from mshep_rl.grading import Verdict, assess, grade_answer, symbolic
from mshep_rl.records import Problem
from mshep_rl.tasks import Task

CASES = [json.loads(line) for line in (Path(__file__).parents[2] / "data/grading_cases.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["kind"])
def test_faults_reported_against_public_graders(case):
    assert grade(case["response"], case["gold"]) is case["correct"]


def test_assess_gives_the_answer_and_the_reason():
    assert assess("#### 0.50", 0.5) == Verdict(True, "0.50", "number")
    assert assess("\\boxed{\\sqrt8}", "2\\sqrt2") == Verdict(True, "\\sqrt8", "exact")
    assert assess("\\boxed{\\log_2 8}", "3") == Verdict(True, "\\log_2 8", "symbolic")
    assert assess("No idea.", "3") == Verdict(False, None, "no_answer")


@pytest.mark.parametrize("gold", ["", " ", "$$", None])
def test_an_empty_gold_answer_is_an_error(gold):
    with pytest.raises(DataError, match="gold answer is empty"):
        grade("#### 1", gold)


@pytest.mark.parametrize(
    "answer", ["9**9**9", "9^{9^{9}}", "100000000!", "(10^{9})!", "(" * 5000 + "1" + ")" * 5000, "1e999999999"]
)
def test_what_could_never_be_worked_out_is_reported_at_once(answer, caplog, monkeypatch):
    monkeypatch.setattr(symbolic.Symbolic, "__call__", lambda *_: pytest.fail("it reached SymPy"))
    assert assess(f"\\boxed{{{answer}}}", "2").reason == "timeout"
    assert not grade(f"\\boxed{{{answer}}}", "2")
    assert "timed out" in caplog.text


@pytest.mark.parametrize("answer", ["9^{9^{9}}", "1+" * 600 + "1"], ids=["costly", "long"])
def test_a_task_reports_a_timeout_each_time(answer, caplog):
    for _ in range(2):
        Task().check(Problem(id="1", problem="How many?", answer="2"), f"\\boxed{{{answer}}}")
    assert caplog.text.count("timed out") == 2


def test_no_text_makes_the_grader_raise(monkeypatch):
    monkeypatch.setattr(symbolic.Symbolic, "__call__", lambda *_: False)
    pieces = (
        r"\boxed{ } { ( ) [ ] $ \ \frac \sqrt \text{ \pm \cup \{ \} ^ _ ! % : = < > , . / * - + 0 1 23 x i m or and"
    )
    words = [*pieces.split(), " ", "\n", "#### ", "The answer is ", "\\overline{3}", "\\\\", "٣", "²", "\0", "e", " cm"]
    words += [
        "答案是",
        "不",
        "万",
        "{,}",
        "ঘণ্টা",
        "€",
        '{"answer": ',
        "```output\n",
        "|",
        "\\ne ",
        " for all x",
        "\\infty",
    ]
    draw = random.Random(0)
    for _ in range(3000):
        first, second = ("".join(draw.choices(words, k=draw.randint(1, 9))) for _ in range(2))
        assert isinstance(assess(first, "1" + second).correct, bool)
        assert grade_answer(first, first + " ").correct if first == first.strip("$\\ \n") else True


@pytest.mark.parametrize(("name", "cause"), [("crash", "KeyError: 'oops'"), ("forgets_to_return", "but returned None")])
def test_a_checker_that_fails_is_named_with_the_row(name, cause):
    with pytest.raises(UserCodeError, match=f"tests.user_code:{name} failed on problem q7 .*{cause}"):
        Task(checker=f"tests.user_code:{name}").check(Problem(id="q7", problem="Capital?", answer="Paris"), "x")
