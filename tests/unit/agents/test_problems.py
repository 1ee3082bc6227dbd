"""Files of problems for an agent, which every stage must read as OpenRLHF's own loader does."""

import json

import pytest

from mshep_rl.data import Reading, read_problems, write_records
from mshep_rl.data.formats.responses import OpenRlhf
from mshep_rl.records import by_problem
from mshep_rl.tasks import Task

TASK = Task(agent=__file__)


def read(tmp_path, *rows, task=TASK):
    (tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return read_problems(tmp_path / "rows.jsonl", reading=Reading().for_task(task))


@pytest.mark.parametrize("label", [{"secret": 7}, [7], 7, 0, "7"])
@pytest.mark.parametrize(("text", "column"), [("prompt", "label"), ("problem", "label"), ("problem", "answer")])
def test_a_label_keeps_its_type(tmp_path, text, column, label):
    (problem,) = read(tmp_path, {text: "Guess my number.", column: label})
    write_records(tmp_path / "saved.jsonl", [problem])
    (saved,) = read_problems(tmp_path / "saved.jsonl")
    assert problem.label == saved.label == OpenRlhf().write(saved, TASK)["label"] == label


def test_a_missing_label_is_the_empty_text_as_in_openrlhf(tmp_path):
    assert read(tmp_path, {"prompt": "Guess my number."})[0].label == ""


@pytest.mark.parametrize("column", ["label", "answer", "env_seed"])
def test_one_prompt_with_two_starts_is_two_problems(tmp_path, column):
    problems = read(tmp_path, *({"problem": "Guess my number.", column: value} for value in (3, 4, 3)))
    assert [len(group) for group in by_problem(problems)] == [2, 1]


def test_a_given_id_is_kept(tmp_path):
    assert read(tmp_path, {"id": "mine", "problem": "Guess my number.", "label": 3})[0].id == "mine"
