import subprocess
import sys

import gymnasium
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given
from hypothesis import strategies as st

from mshep_rl.config import shipped
from mshep_rl.data import write_jsonl
from mshep_rl.errors import ConfigError, DataError, UserCodeError
from mshep_rl.gym import MathSteps, PrmReward, ShapedReward, environment
from mshep_rl.lab.problems import solve
from mshep_rl.shaping import Shaping
from mshep_rl.tasks import Task
from tests import user_code
from tests.unit.gym.playing import ID, SUM, adder, play

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error:::gymnasium")


@pytest.fixture(scope="module")
def problems(tmp_path_factory):
    path = tmp_path_factory.mktemp("gym") / "problems.jsonl"
    write_jsonl(path, [{"question": f"Zoë has {n} 🪿. 幾つ?", "answer": f"#### {n}"} for n in range(20)])
    return path


@pytest.mark.parametrize("task", sorted({path.stem for path in shipped("envs").glob("*.yaml")} - {"calculator"}))
def test_every_task_passes_gymnasiums_checker_with_no_warning(task, problems):
    options = {"split": "validation"} if task == "lab" else {"problems": problems}
    check_env(gymnasium.make(ID, task=task, render_mode="ansi", **options).unwrapped)


def test_an_agents_task_is_refused_with_its_own_environment():
    with pytest.raises(ConfigError, match="mshep_rl:Calculator-v0"):
        MathSteps("calculator")


def test_gymnasium_finds_it_by_name_without_torch():
    code = f"import gymnasium, sys; gymnasium.make({ID!r}, split='test').reset(); print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-W", "error", "-c", code], text=True) == "False\n"


def test_a_seed_fixes_the_problem_and_its_solution_earns_one():
    env = gymnasium.make(ID, split="test", render_mode="ansi")
    assert len({env.reset(seed=seed)[0] for seed in (1, 2, 3, 1, 2, 3)}) == 3
    problem = env.reset(seed=1)[1]["problem"]
    *before, last = [env.step(step) for step in solve(problem)]
    assert {transition[1:4] for transition in before} == {(0, False, False)}
    assert last[:4] == ("\n".join([problem, *solve(problem)]), 1, True, False)
    assert env.render() == last[0]
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step("more")


@pytest.mark.parametrize(
    ("limits", "actions", "ending"),
    [
        ({}, ["The answer is: 4"], (0, True, False)),
        ({}, ["#### 3"], (0, False, False)),  # Not this task's form of answer.
        ({"max_steps": 2}, ["a", "The answer is: 3"], (1, True, False)),
        ({"max_steps": 2}, ["a", "b"], (0, False, True)),
        ({"max_steps": 2}, ["\n", " "], (0, False, True)),
        ({"max_steps": 2}, ["a\nb\nThe answer is: 3"], (0, False, True)),
        ({"max_length": 16}, ["The answer is: 3"], (1, True, False)),
        ({"max_length": 16}, ["The answer is: 34"], (0, False, True)),  # What is left of it looks right.
    ],
)
def test_how_an_episode_ends(limits, actions, ending):
    assert play(MathSteps(**limits), actions)[-1][1:4] == ending


@pytest.mark.parametrize(
    ("limits", "actions", "success"),
    [({}, ["The answer is: 3"], True), ({}, ["The answer is: 4"], False), ({"max_steps": 2}, ["a", "b"], False)],
)
def test_only_the_last_info_says_whether_the_episode_succeeded(limits, actions, success):
    *before, last = play(MathSteps(**limits), actions)
    assert last[4]["is_success"] is success and not any("is_success" in transition[4] for transition in before)


@pytest.mark.parametrize(
    ("form", "actions", "reward", "answered"),
    [
        ("answer_is", [], 0, False),
        ("answer_is", ["So she has 3 apples."], 0, False),
        ("any", ["So she has 3 apples."], 1, True),
        ("any", ["So she has 4 apples."], 0, True),
    ],
)
def test_the_empty_action_ends_the_response_which_is_graded_as_in_ppo(form, actions, reward, answered):
    *before, (_, *ending, info) = play(MathSteps(Task(answer_form=form)), [*actions, ""])
    assert not any(transition[2] for transition in before)
    assert (ending, info["answered"], info["is_success"]) == ([reward, True, False], answered, bool(reward))


@pytest.mark.parametrize("tool", [adder, "tests.unit.gym.playing:adder"])
def test_a_tools_output_is_observed_but_is_no_step_and_no_answer(tool):
    asked, last = play(gymnasium.make(ID, tool=tool, max_steps=3), ["think\nadd 1 2", "The answer is: 3"])
    assert asked[:4] == (f"{SUM['problem']}\nthink\nadd 1 2\nThe answer is: 3\n", 0, False, False)
    assert last[:4] == (asked[0] + "The answer is: 3", 1, True, False)
    assert last[4]["steps"] == ["think\n", "add 1 2\n", "The answer is: 3"]
    assert last[4]["observations"] == ["", "The answer is: 3\n", ""]


def test_a_response_that_ends_after_a_tools_answer_has_none_of_its_own():
    _, reward, terminated, _, info = play(MathSteps(tool=adder), ["add 1 2", ""])[-1]
    assert (reward, terminated, info["answered"]) == (0, True, False)


def test_a_tools_output_ends_a_step_that_would_otherwise_run_on():
    info = play(MathSteps(tool=lambda action: "3"), ["The sum:", "so"])[-1][4]
    assert (info["steps"], info["observations"]) == (["The sum:\n", "so\n"], ["3\n", "3\n"])


def test_a_tools_output_that_fills_the_response_truncates_it():
    env = MathSteps(tool=lambda action: "x" * 100, max_length=10)
    assert play(env, ["a"])[0][:4] == (f"{SUM['problem']}\na\nxxxxxxxx", 0, False, True)


@pytest.mark.parametrize(("tool", "cause"), [(adder, "invalid literal"), (len, "must return text or None, not 5")])
def test_a_tool_that_fails_is_named_with_the_action(tool, cause):
    with pytest.raises(UserCodeError, match=f"the tool failed on the action 'add x'.*{cause}"):
        play(MathSteps(tool=tool), ["add x"])


def test_a_task_and_its_problems_are_read_again_only_once_their_files_change(tmp_path, monkeypatch):
    task, rows, read = tmp_path / "task.yaml", tmp_path / "rows.jsonl", []
    task.write_text(f"train: {rows}")
    write_jsonl(rows, [{"problem": "a", "answer": 1}])
    assert gymnasium.make(ID, task=task).reset()[0] == "a\n"
    with monkeypatch.context() as patch:
        patch.setattr(environment.config.settings, "read_yaml", read.append)
        patch.setattr(environment, "read_problems", read.append)
        assert (gymnasium.make(ID, task=task).reset()[0], read) == ("a\n", [])
    write_jsonl(rows, [{"problem": "b", "answer": 1}])
    assert gymnasium.make(ID, task=task).reset()[0] == "b\n"
    task.write_text(f"train: {rows}\nprompt: 'Q: {{problem}}'")
    assert gymnasium.make(ID, task=task).reset()[0] == "Q: b"


def test_a_given_problem_may_have_other_columns():
    columns = {"id": "p7", "index": 9, "prompt": "Q: Start 1 #1 wins 2 ?", "level": 3}
    *_, info = play(MathSteps(), ["The answer is: 3"], SUM | columns)[0]
    assert (info["id"], info["problem"], info["is_success"]) == ("p7", SUM["problem"], True)


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_each_environment_of_a_vector_keeps_its_own_problem_through_an_autoreset(problems, mode):
    envs = gymnasium.make_vec(ID, 2, mode, problems=problems)
    try:
        envs.set_attr("own_problem", [SUM, {"index": 7}])
        first, _ = envs.reset()
        assert first == (f"{SUM['problem']}\n", "Zoë has 7 🪿. 幾つ?\n")
        assert envs.step(("The answer is: 3", "The answer is: 7"))[1].tolist() == [1, 1]
        assert envs.step(("", ""))[0] == first
        assert envs.reset(options=SUM)[0] == (first[0], first[0])
    finally:
        envs.close()


@pytest.mark.parametrize("rule", ["line", "paragraph", "marker"])
def test_an_action_is_one_step_under_each_rule(rule):
    actions = ["Step 1: a", "Step 2: b\n", "Step 3: c\n\n", "Step 4: \\boxed{3}"]
    *_, (_, reward, _, _, info) = play(MathSteps(Task(step_rule=rule)), actions)
    assert (reward, [step.strip() for step in info["steps"]]) == (1, [action.strip() for action in actions])


@given(
    actions=st.lists(
        st.text(st.characters(max_codepoint=0xD7FF) | st.characters(min_codepoint=0xE000), max_size=30), max_size=5
    )
)
def test_any_unicode_is_kept_and_stays_in_the_spaces(actions):
    env = MathSteps(Task(answer_form="boxed"), max_length=60)
    before, _ = env.reset(options=SUM)
    for action in actions:
        observation, _, terminated, truncated, _ = env.step(action)
        assert action in env.action_space and observation in env.observation_space
        if terminated or truncated:
            break
        assert observation.startswith(before + action)
        before = observation


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_in_a_vector(problems, mode):
    options = {"vector_kwargs": {"context": "spawn"}} if mode == "async" else {}
    envs = gymnasium.make_vec(ID, 2, mode, task="gsm8k", problems=problems, **options)
    try:
        first, info = envs.reset(seed=0)
        assert first == tuple(MathSteps("gsm8k", problems=problems).reset(seed=seed)[0] for seed in (0, 1))
        actions = ("½\0 ки", f"#### {info['problem'][1].split()[2]}")
        observations, returned, terminated, _, _ = envs.step(actions)
        assert observations == (first[0] + actions[0] + "\n", first[1] + actions[1])
        assert (returned.tolist(), terminated.tolist()) == ([0, 1], [False, True])
        assert "####" not in envs.step(envs.action_space.sample())[0][1]  # It has been reset.
    finally:
        envs.close()


def test_observations_that_are_not_copied_stay_in_their_space(problems):
    options = {"context": "fork", "copy": False}
    envs = gymnasium.make_vec(ID, 2, "async", options, task="gsm8k", problems=problems)
    try:
        observations, _ = envs.reset(seed=0)
        first = tuple(observations)
        assert observations in envs.observation_space and observations == first and len(first) == 2
        assert envs.step(("a", "b"))[0] == (first[0] + "a\n", first[1] + "b\n")
    finally:
        envs.close()


def test_a_row_with_no_gold_answer_is_left_out(tmp_path):
    write_jsonl(tmp_path / "math.jsonl", [{"problem": "a", "answer": ""}, {"problem": "b", "answer": "1"}])
    env = MathSteps("math", problems=tmp_path / "math.jsonl")
    assert {env.reset(seed=seed)[1]["problem"] for seed in range(8)} == {"b"}
    write_jsonl(tmp_path / "none.jsonl", [{"problem": "a", "answer": ""}])
    with pytest.raises(DataError, match="has a gold answer"):
        MathSteps("math", problems=tmp_path / "none.jsonl").reset()


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: MathSteps("labb"), "no such name"),
        (lambda: MathSteps(split="dev"), "use train, validation or test"),
        (lambda: MathSteps("gsm8k", split="validation").reset(), "no validation split"),
        (lambda: MathSteps(split="test").reset(options={"index": 500}), "there are 500"),
        (lambda: MathSteps().reset(options={"problem": "p"}), "no gold answer"),
        (lambda: MathSteps().reset(options={"problem": "p" * 20_000, "answer": 1}), "limit of 16384"),
        (lambda: play(MathSteps(), [3]), "must be Unicode text"),
        (lambda: play(MathSteps(), ["\ud83d"]), "must be Unicode text"),
        (lambda: MathSteps(tool="nowhere:tool"), "nowhere:tool cannot be imported"),
        (lambda: MathSteps(tool=lambda: None), "cannot be called as f.action."),
        (lambda: gymnasium.make_vec(ID, 2).reset(options=[SUM, SUM]), "call set_attr"),
        (lambda: PrmReward(gymnasium.make_vec(ID, 2), "lab:oracle"), "mshep_rl.gym.vector.PrmReward"),
        (lambda: ShapedReward(MathSteps(), "clip"), "needs the wrapper PrmReward"),
        (lambda: ShapedReward(MathSteps(), "orm"), "needs the wrapper OrmReward"),
        (
            lambda: ShapedReward(MathSteps(), Shaping(step={"transforms": [{"type": "clip", "at": "group_mean"}]})),
            "group",
        ),
    ],
)
def test_bad_input_is_refused(attempt, message):
    with pytest.raises((ConfigError, DataError), match=message):
        attempt()


@pytest.mark.parametrize(("last", "reward"), [("a cat", 1), ("Answer: dog", 0)])
def test_an_episode_ends_when_the_checker_accepts_or_an_answer_is_marked(last, reward):
    env = MathSteps({"checker": user_code.has_the_word})
    env.reset(options={"problem": "p", "word": "cat"})
    assert [env.step(text)[1:3] for text in ("Let me think.", last)] == [(0, False), (reward, True)]
