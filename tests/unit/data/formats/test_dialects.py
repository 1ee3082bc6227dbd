import pytest

from mshep_rl.data import Columns, Reading, read_problems, read_solutions
from tests.unit.data.fakes import JARS

USER, ASSISTANT = {"role": "user", "content": JARS}, {"role": "assistant", "content": "So \\boxed{36}."}


@pytest.mark.parametrize(
    "row",
    [
        {"prompt": [{"role": "system", "content": "Hi."}, USER], "reward_model": {"ground_truth": "36"}},
        {"prompt": [USER], "reward_model": {"ground_truth": '["36"]'}},
        {"prompt": [{"from": "human", "value": JARS}], "final_answer": "36"},
        {"messages": [USER, ASSISTANT]},
        {"messages": [{"role": "user", "content": [{"type": "text", "text": JARS}]}], "answer": 36},
        {"conversations": [{"from": "human", "value": JARS}, {"from": "gpt", "value": "The answer is 36."}]},
        {"messages": [USER, {"role": "assistant", "content": "The answer is 36 because 4*9."}]},
        {"messages": [USER, {"role": "assistant", "content": "<think>35?</think><answer>36</answer>"}]},
        {"question": JARS, "context": "From a test.", "answer": "36"},
        {"problem": JARS, "solution": "<think>\\boxed{35}? No.</think>\\boxed{36}"},
        {"question": JARS, "context": None, "solution": ["4*9 = 36."], "final_answer": ["36"]},
        {"Body": "A shelf has 4 rows of 9 jars.", "Question": "How many jars?", "Answer": 36.0},
        {"input": JARS, "code": "return 36", "target": 36.0},
        {"canary": "Do not train.", "examples": [{"input": JARS, "target": "36"}]},
        {"problem": JARS, "answer": "notfound", "solution": "\\boxed{36}"},
    ],
)
def test_a_problem_is_read_with_no_flag(row, jsonl):
    assert [(own.problem, own.answer) for own in read_problems(jsonl(row))] == [(JARS, "36")]


def test_the_assistants_turn_is_the_worked_solution_also_with_a_flag(jsonl):
    for reading in (None, Reading(columns=Columns(problem="messages"))):
        assert read_problems(jsonl({"messages": [USER, ASSISTANT]}), reading=reading)[0].solution == "So \\boxed{36}."


def test_a_judged_reply_is_an_attempt_and_gives_no_gold_answer(jsonl):
    (found,) = read_solutions(jsonl({"messages": [USER, ASSISTANT], "correct": False}))
    assert (found.answer, found.steps) == (None, [ASSISTANT["content"]])


FIRST, SECOND = "Step 1: 4*9 = 36.", "Step 2: The answer is: 35"
TAGGED = f"{JARS} {FIRST} ки\n{SECOND} ки"
TURNS = [("user", f"{JARS} {FIRST}"), ("assistant", "+"), ("user", SECOND), ("assistant", "-")]


@pytest.mark.parametrize(
    ("row", "soft"),
    [
        ({"conversations": [{"role": role, "content": text} for role, text in TURNS]}, None),
        ({"input": TAGGED, "value": ["+", "-"]}, None),
        ({"input": TAGGED, "value": [0.25, 0.0]}, [0.25, 0]),
        ({"question": JARS, "response": f"{FIRST} ки\n{SECOND} ки\n", "labels": [1, 0]}, None),
        ({"question": JARS, "steps": [f"{FIRST} ки", f"{SECOND} ки"], "labels": [1, 0]}, None),
        (
            {
                "question": JARS,
                "reasoning_steps": {
                    "text": JARS,
                    "mc_value": 0.5,
                    "children": [{"text": FIRST, "mc_value": 0.25, "children": [{"text": SECOND, "mc_value": 0}]}] * 2,
                },
            },
            [0.25, 0],
        ),
    ],
)
def test_labelled_steps_are_read_with_no_flag(row, soft, jsonl):
    (found,) = read_solutions(jsonl(row))
    assert (found.problem, list(map(str.strip, found.steps))) == (JARS, [FIRST, SECOND])
    assert (found.labels, found.soft_labels) == ([True, False], soft)


def test_search_and_learns_steps_are_cut_at_every_blank_line(jsonl):
    row = {"problem": JARS, "answer": 36, "completions": ["We get:\n\n36\n\n\n\nSo."], "scores": [[0.1, 0.2, 0.3, 0.4]]}
    (found,) = read_solutions(jsonl(row))
    assert (found.steps, found.step_scores) == (["We get:\n\n", "36\n\n\n\n", "So."], [0.1, 0.2, 0.4])
