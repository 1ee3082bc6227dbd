import json

import pytest

from mshep_rl.data import write_jsonl
from mshep_rl.evaluation import pools_of
from mshep_rl.records import Problem, Solution
from mshep_rl.tasks import Task
from tests.helpers import mshep

PROBLEM = Problem(id="q7", problem="Capital?", answer="Paris", word="cat")


@pytest.mark.parametrize(
    ("checker", "responses", "cast"),
    [
        ("same_words", ["Answer: Rome", "Hm.\nAnswer: Paris", "answer: PARIS", "Answer: ROME", ""], [0, 1, 1, 0, None]),
        ("same_words", ["Answer: 1, 2", "Answer: 2, 1", "Answer: apple 3", "Answer: pear 3"], [0, 1, 2, 3]),
        (
            "has_the_word",
            ["a cat", "the cat", "dog", "dog"],
            [0, 1, 2, 2],
        ),  # One vote for all right ones would be a leak.
        ("first_letter", ["Pisa", "Rome", "Paris"], [0, 1, 0]),
    ],
)
def test_votes_follow_the_checker_and_never_the_gold_answer(checker, responses, cast):
    for gold in ("Paris", "Rome"):
        rows = [Solution(**PROBLEM.row() | {"answer": gold}, steps=[text] if text else []) for text in responses]
        assert pools_of(rows, Task(checker=f"tests.user_code:{checker}"), [])[0].votes == cast


def test_mshep_verify_grades_and_votes_by_the_checker(tmp_path):
    responses = ["Answer: Rome", "Answer: new york", "Answer: NEW YORK"]
    write_jsonl(tmp_path / "in.jsonl", [{"problem": "p", "answer": "New\nYork", "response": responses}])
    (tmp_path / "task.yaml").write_text("checker: tests.user_code:same_words")
    metrics = json.loads(mshep(f"verify {tmp_path}/in.jsonl --task {tmp_path}/task.yaml --json").stdout)
    assert (metrics["pass_at_1"], metrics["self_consistency"]) == (pytest.approx(2 / 3), 1)
