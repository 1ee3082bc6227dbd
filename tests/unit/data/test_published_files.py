"""Data sets as other people publish them. No row of theirs is here: each case imitates a real file's form."""

import json

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from mshep_rl.data import Columns, Reading, read_problems, read_solutions, write_jsonl
from mshep_rl.errors import DataError
from mshep_rl.pipeline.fingerprints import settings_of
from mshep_rl.pipeline.recipe import load_recipe
from mshep_rl.scoring.stock import response_in
from mshep_rl.tasks import load_task
from tests.helpers import mshep, stage_of

JARS = "A shelf has 4 rows of 9 jars. How many jars?"
USER, ASSISTANT = {"role": "user", "content": JARS}, {"role": "assistant", "content": "So \\boxed{36}."}


@pytest.fixture
def saved(tmp_path):
    def save(*rows):
        write_jsonl(tmp_path / "rows.jsonl", rows)
        return tmp_path / "rows.jsonl"

    return save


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
def test_a_problem_is_read_with_no_flag(row, saved):
    assert [(own.problem, own.answer) for own in read_problems(saved(row))] == [(JARS, "36")]


def test_the_assistants_turn_is_the_worked_solution_also_with_a_flag(saved):
    for reading in (None, Reading(columns=Columns(problem="messages"))):
        assert read_problems(saved({"messages": [USER, ASSISTANT]}), reading=reading)[0].solution == "So \\boxed{36}."


@pytest.mark.parametrize(
    ("stored", "gold"),
    [
        *((text, None) for text in ("null", "NaN", "None", "proof", "N/A", "not found", "?", "[]", ["nan"], "['']")),
        *((text, None) for text in ("Proof.", "\\text{proof}", "see solution", "略", "[nan]", "a\n#### null")),
        *((text, "36") for text in ("['36']", '[ "36" ]', "[36]", "[['36']]", "('36',)", ["36", "36.0"])),
        *((text, "2, 3") for text in (["2\n", "3\n"], "['2', '3']", "['2' '3']")),
        *((text, text) for text in ("[1, 2]", "\\text{None}", "undefined", "N", "f'(x)")),
        *((f"['{text}']", text) for text in ("\\frac{1}{2}", "\\nu", "2\\theta")),
        (json.dumps(["\\theta"]), "\\theta"),
    ],
)
def test_placeholders_and_lists(stored, gold, saved):
    assert read_problems(saved({"problem": JARS, "answer": stored}))[0].answer == gold


def test_a_saved_solution_keeps_its_answer(saved, caplog):
    rows = [{"id": str(k), "problem": JARS, "answer": text, "steps": ["a"]} for k, text in enumerate(("None", "[5]"))]
    assert [row.answer for row in read_solutions(saved(*rows))] == ["None", "[5]"] and "placeholder" in caplog.text


def test_a_judged_reply_is_an_attempt_and_gives_no_gold_answer(saved):
    (found,) = read_solutions(saved({"messages": [USER, ASSISTANT], "correct": False}))
    assert (found.answer, found.steps) == (None, [ASSISTANT["content"]])


def test_a_proof_takes_no_answer_from_its_solution(saved):
    with pytest.raises(DataError, match="placeholder"):
        read_problems(saved({"problem": JARS, "answer": "proof", "solution": "\\boxed{0}"}), need_answers=True)


@pytest.mark.parametrize(
    "command", ["frac{1}{2}", "beta", "times 3", "text{ cm}", "right)", "neq 3", "ne 3", "tanh x", "rfloor"]
)
def test_a_gold_answer_whose_backslash_json_has_eaten_is_refused(command, tmp_path):
    (tmp_path / "in.jsonl").write_text(f'{{"problem": "Why?", "answer": "2 \\{command}"}}')
    with pytest.raises(DataError, match=rf"line 1: the gold answer holds the control character .* \\\\{command[:2]}"):
        read_problems(tmp_path / "in.jsonl")


@pytest.mark.parametrize("solution", ["So \boxed{2}.", "So \\boxed{\frac12}."])
def test_so_is_a_solution_that_would_give_it_and_a_problem_is_warned_of(solution, saved, caplog):
    with pytest.raises(DataError, match="control character"):
        read_problems(saved({"problem": "Why?", "solution": solution}))
    assert read_problems(saved({"problem": solution, "answer": "2"})) and "the problem holds the control" in caplog.text


@pytest.mark.parametrize(
    ("prompt", "warning"),
    [(r'"{problem}\nUse \boxed{}."', "the start of \\boxed"), (r"'Q: {problem}\nA:'", "a backslash and an n")],
)
def test_an_escape_gone_wrong_in_a_prompt_is_warned_of(prompt, warning, tmp_path, caplog):
    load_task({"prompt": "{problem}\nUse \\boxed{} if x \\neq 0."})
    assert not caplog.text
    (tmp_path / "task.yaml").write_text(f"prompt: {prompt}")
    load_task(tmp_path / "task.yaml")
    assert warning in caplog.text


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
def test_labelled_steps_are_read_with_no_flag(row, soft, saved):
    (found,) = read_solutions(saved(row))
    assert (found.problem, list(map(str.strip, found.steps))) == (JARS, [FIRST, SECOND])
    assert (found.labels, found.soft_labels) == ([True, False], soft)


def test_omegaprms_flat_prefixes_lose_their_question(saved):
    nodes = [{"solution_prefix": f"{JARS}\n\n{text}", "mc_value": value} for text, value in (("a", 1.0), ("b", 0.0))]
    rows = read_solutions(saved({"question": JARS, "final_answer": "36", "reasoning_steps": nodes}))
    assert [(row.steps, row.labels) for row in rows] == [(["a"], [True]), (["b"], [False])]


def test_search_and_learns_steps_are_cut_at_every_blank_line(saved):
    row = {"problem": JARS, "answer": 36, "completions": ["We get:\n\n36\n\n\n\nSo."], "scores": [[0.1, 0.2, 0.3, 0.4]]}
    (found,) = read_solutions(saved(row))
    assert (found.steps, found.step_scores) == (["We get:\n\n", "36\n\n\n\n", "So."], [0.1, 0.2, 0.4])


@pytest.mark.parametrize(
    "rows",
    [
        [{"response": ["\\boxed{36}"] * 2, "finish_reasons": ["stop", "length"]}],
        [{"response": ["\\boxed{36}"] * 2, "is_reasoning_complete": [True, False]}],
        [{"response": "\\boxed{36}", "finish_reason": reason} for reason in ("stop", "length")],
    ],
)
def test_a_response_that_did_not_finish_is_wrong(rows, saved):
    file = saved(*({"problem": JARS, "answer": "36"} | row for row in rows))
    assert json.loads(mshep(f"verify {file} --json").stdout)["pass_at_1"] == 0.5


def problems(*numbers):
    return [{"problem": f"What is {number}?", "answer": str(number)} for number in numbers]


def answers(source):
    return [int(row.answer) for row in read_problems(source)]


def test_folders_and_globs(tmp_path):
    (folder := tmp_path / "set" / "data").mkdir(parents=True)
    (tmp_path / "set" / "README.md").write_text("Hello")
    for number in range(11):
        pq.write_table(pa.Table.from_pylist(problems(number)), folder / f"train-{number}-of-11.parquet")
    assert answers(tmp_path / "set") == answers(folder / "*.parquet") == list(range(11))
    assert "is the input" in mshep(f"convert {folder} {folder}/train-0-of-11.parquet").stderr

    def data_settings():
        return settings_of(stage_of(load_recipe("lab", [f"task.train='{folder}/*.parquet'"]), "data"), tmp_path)

    before = data_settings()
    (folder / "train-3-of-11.parquet").rename(folder / "train-3-of-11.incomplete")
    assert data_settings() != before
    with pytest.raises(DataError, match="only 10 of its 11 shards"):
        answers(folder)
    pq.write_table(pa.Table.from_pylist(problems(99)), folder / "test-0-of-1.parquet")
    with pytest.raises(DataError, match="more than one split"):
        answers(tmp_path / "set")
    with pytest.raises(DataError, match="No such file"):
        answers(folder / "*.jsonl")


@pytest.mark.parametrize(
    "names", [("training", "testset"), ("train_split/train", "train_split/test"), ("main/train-0", "socratic/train-0")]
)
def test_a_folder_of_two_sets_is_refused(names, tmp_path):
    for name in names:
        write_jsonl(tmp_path / f"{name}.jsonl", problems(1))
    with pytest.raises(DataError, match="more than one split"):
        answers(tmp_path)


def test_save_to_disk(tmp_path):
    train = datasets.Dataset.from_list(problems(1, 2, 3))
    train.save_to_disk(tmp_path / "one", num_shards=2)
    datasets.load_from_disk(tmp_path / "one").map(lambda _: {"answer": "0"})  # This leaves a cache in the folder.
    datasets.DatasetDict(train=train).save_to_disk(tmp_path / "dict")
    datasets.DatasetDict(first=train, second=train).save_to_disk(tmp_path / "two")
    assert answers(tmp_path / "one") == answers(tmp_path / "dict") == answers(tmp_path / "two" / "first") == [1, 2, 3]
    with pytest.raises(DataError, match="more than one split"):
        answers(tmp_path / "two")


@pytest.mark.parametrize("mark", ",;\t")
def test_a_csv_with_any_usual_delimiter(mark, tmp_path):
    (tmp_path / "in.csv").write_text(f'\nproblem{mark}answer\n"Add 1, 2; then 4"{mark}7\n')
    assert read_problems(tmp_path / "in.csv")[0].problem == "Add 1, 2; then 4"


def test_a_decimal_comma_is_ambiguous(tmp_path):
    (tmp_path / "in.csv").write_text("problem;answer\nHalf of 1?;0,5\n")
    with pytest.raises(DataError, match=r"line 2: .* decimal comma"):
        read_problems(tmp_path / "in.csv")


def test_openrlhfs_prompts_have_each_problem_once(saved, tmp_path):
    done = mshep(f"convert {saved(*problems(1, 1, 2))} {tmp_path}/out.jsonl --to openrlhf --json")
    assert json.loads(done.stdout)["written"] == 2


@pytest.mark.parametrize("end", ["<|im_end|><|endoftext|>", "<|im_end|>\n<|endoftext|>", "</s><pad><pad>"])
def test_no_end_token_is_scored(end):
    assert response_in(f"Why?\nIt is 7{end}", "Why?\n") == "It is 7"
