"""A task's own checker and step rule, wherever a response is graded or cut."""

import json

import pytest

import mshep_rl
from mshep_rl.data import Reading, write_jsonl
from mshep_rl.errors import ConfigError, UserCodeError
from mshep_rl.evaluation import pools_of
from mshep_rl.generation import Completion, Sampling, sample_solutions
from mshep_rl.gym import MathSteps
from mshep_rl.labeling import Labeling, label_solutions
from mshep_rl.records import Problem, Solution
from mshep_rl.scoring.card import Description
from mshep_rl.tasks import Task
from mshep_rl.training.guess import guess_task
from tests import user_code
from tests.helpers import mshep

PROBLEM = Problem(id="q7", problem="Capital?", answer="Paris", word="cat")


def test_gold_answers_stay_as_the_file_has_them_through_any_later_reader(tmp_path):
    golds = ["a #### 1,200", " 007\n", "def f():\n    return x", "$", ["b", "é"], True, 7.5, None]
    write_jsonl(tmp_path / "in.jsonl", [{"question": f"q{k}", "answer": gold} for k, gold in enumerate(golds)])
    reading = Reading().for_task(Task(checker=user_code.same_words))
    rows = mshep_rl.read_problems(tmp_path / "in.jsonl", need_answers=True, reading=reading)
    assert [row.answer for row in rows] == [*golds[:4], '["b", "é"]', "true", "7.5", None]
    mshep_rl.write_records(f"{tmp_path}/out.jsonl", [Solution(**row.row(), steps=["x"]) for row in rows])
    for read in (mshep_rl.read_problems, mshep_rl.read_solutions):
        assert [row.answer for row in read(tmp_path / "out.jsonl", need_answers=True)] == [row.answer for row in rows]


def test_sampling_and_labelling_ask_the_checker_with_the_rows_other_fields():
    class Writer:
        task = Task(checker=user_code.has_the_word)

        def generate(self, requests, sampling, advance=None):
            texts = {"": "a\nb\ndog", "a\n": "cat"}
            return [[Completion(texts.get(asked.prefix, "dog"), "end", 1, 1)] * asked.n for asked in requests]

    (solution,) = sample_solutions(Writer(), [PROBLEM.model_copy(update={"answer": None})], 1, Sampling())
    (labelled,), _ = label_solutions(Writer(), [solution], Labeling(n=2, strategy="exact"))
    assert (solution.correct, labelled.labels) == (False, [True, False, False])


def test_a_response_that_was_cut_off_is_never_right():
    task = Task(checker=user_code.has_the_word)
    assert [task.check(PROBLEM, "cat", cut_off).correct for cut_off in (False, True)] == [True, False]


@pytest.mark.parametrize(("name", "cause"), [("crash", "KeyError: 'oops'"), ("forgets_to_return", "but returned None")])
def test_a_checker_that_fails_is_named_with_the_row(name, cause):
    with pytest.raises(UserCodeError, match=f"tests.user_code:{name} failed on problem q7 .*{cause}"):
        Task(checker=f"tests.user_code:{name}").check(PROBLEM, "x")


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
    figures = json.loads(mshep(f"verify {tmp_path}/in.jsonl --task {tmp_path}/task.yaml --json").stdout)
    assert (figures["pass_at_1"], figures["self_consistency"]) == (pytest.approx(2 / 3), 1)


@pytest.mark.parametrize(("last", "reward"), [("a cat", 1), ("Answer: dog", 0)])
def test_an_episode_ends_when_the_checker_accepts_or_an_answer_is_marked(last, reward):
    env = MathSteps({"checker": user_code.has_the_word})
    env.reset(options={"problem": "p", "word": "cat"})
    assert [env.step(text)[1:3] for text in ("Let me think.", last)] == [(0, False), (reward, True)]


def test_a_users_step_rule_gives_pieces_that_join_back():
    assert Task(step_rule=user_code.by_sentence).split("One. Two.\nStill two. ") == ["One. ", "Two.\nStill two. "]
    assert mshep_rl.split_steps("a Step:one b", "Step:one") == ["a ", "Step:one b"]  # This is still a pattern.
    for name, cause in (
        ("tests.user_code:crash", "oops"),
        ("builtins:len", "must return a list"),
        ("builtins:sorted", "come next"),
    ):
        with pytest.raises(UserCodeError, match=f"{name} failed on the response 'ba'.*{cause}"):
            mshep_rl.split_steps("ba", name)


def test_no_function_that_a_models_card_names_is_run():
    with pytest.raises(ConfigError, match="give its --task"):
        Description(kind="prm", step_rule="tests.user_code:crash").split("text")


@pytest.mark.parametrize(
    ("steps", "rule"),
    [
        (["We get:\nx = 2\n", "So 2.\n", "#### 2"], "line"),
        (["a\n\n", "b\n\n", "c"], "line"),
        (["a\nb\n\n", "c"], "paragraph"),
        (["a\nb", "c"], "paragraph"),
        (["Step 1: a", "Step 2: b"], "marker"),
    ],
)
def test_with_no_task_a_reward_model_records_the_rule_that_gives_its_steps(steps, rule):
    assert guess_task([Solution(**PROBLEM.row(), steps=steps)]).step_rule == rule


def test_a_cut_where_there_is_no_whitespace_changes_neither_the_response_nor_a_prefix(tmp_path):
    class Writer:
        task = Task(checker=user_code.same_words, step_rule="(?<=,)")

        def generate(self, requests, sampling, advance=None):
            return [[Completion("1,2,3".removeprefix(asked.prefix), "end", 1, 1)] for asked in requests]

    row = {"id": "1", "problem": "p", "answer": "1,2,3"}
    write_jsonl(tmp_path / "in.jsonl", [row | {"response": "1,2,3"}])
    sampled = sample_solutions(Writer(), [Problem(**row)], 1, Sampling())
    mshep_rl.write_records(
        tmp_path / "out.jsonl", sampled + mshep_rl.read_solutions(tmp_path / "in.jsonl", task=Writer.task)
    )
    labelled, _ = label_solutions(Writer(), mshep_rl.read_solutions(tmp_path / "out.jsonl"), Labeling(n=1))
    assert [(solution.text, solution.labels) for solution in labelled] == [("1,2,3", [True] * 3)] * 2


def test_records_that_were_read_without_the_checkers_task_get_a_warning(tmp_path, caplog):
    write_jsonl(tmp_path / "in.jsonl", [{"problem": "p", "answer": "\\boxed{x}", "response": "\\boxed{x}"}])
    task = {"checker": user_code.same_words}
    for given in (task, None):
        (row,) = mshep_rl.label(
            None, mshep_rl.read_solutions(tmp_path / "in.jsonl", task=given), task, method="outcome"
        )
        assert row.correct == bool(given) != ("give the task to whatever first reads" in caplog.text)


def test_a_function_spelled_with_a_dot_is_not_taken_for_a_pattern():
    with pytest.raises(ConfigError, match=r"write a function as tests\.user_code:by_sentence"):
        mshep_rl.load_task({"step_rule": "tests.user_code.by_sentence"})
