"""Episodes outside PPO: what is recorded, what is refused, and what a policy reads."""

import copy
import math
from itertools import chain

import gymnasium
import pytest
from gymnasium import spaces

from mshep_rl.agents.loading import check_environment
from mshep_rl.agents.playing import play
from mshep_rl.agents.replay import check_replay
from mshep_rl.data import read_problems, read_solutions, write_records
from mshep_rl.errors import ConfigError, DataError, UserCodeError
from mshep_rl.generation.episodes import Transcripts
from mshep_rl.lab.model import new_tokenizer
from mshep_rl.records import Problem, Solution, Turn
from mshep_rl.runtime import time_limit
from mshep_rl.tasks import Task, load_task
from tests.unit.agents.environments import Scripted, scripted

PROBLEM = Problem(id="p", problem="Start 46 #1 wins 9 #2 times 3 ?", answer="65")
ACTIONS = ["a", "b", "c"]


def played(task, actions=ACTIONS, problem=PROBLEM, tokenizer=None):
    (result,) = play(task, [(problem, actions)], tokenizer or new_tokenizer())
    return result


def recorded(task, actions=ACTIONS):
    return Solution(**PROBLEM.row(), **played(task, actions)[0].fields())


def test_each_turn_keeps_its_observation_and_its_reward():
    episode, _ = played(scripted())
    assert episode.turns == (Turn("a", "= 1\n", 1.0), Turn("b", "= 2\n", 0.0), Turn("c", "", 4.0))
    assert episode.succeeded and not episode.cut_off


def test_success_goes_by_the_last_turn_and_not_by_the_sum():
    assert not played(scripted(rewards=[1, 1, 0]))[0].succeeded


@pytest.mark.parametrize("task", [scripted(), scripted(max_episode_steps=2)], ids=["unfinished", "time limit"])
def test_an_episode_that_a_limit_ends_is_cut_off_and_no_success(task):
    task = task.model_copy(update={"gym_arguments": (task.gym_arguments or {}) | {"rewards": [1, 1, 1]}})
    episode, _ = played(task, ["a", "b"])
    assert episode.cut_off and not episode.succeeded


def test_a_scorer_reads_each_observation_before_the_next_action_and_never_the_last():
    solution = recorded(scripted()).model_copy(update={"turn_observations": ["= 1\n", "= 2\n", "Right!"]})
    assert solution.for_scorer() == (solution.first_observation, ("a", "= 1\nb", "= 2\nc"))


@pytest.mark.parametrize("name", ["episodes.jsonl", "episodes.parquet"])
def test_an_episode_is_read_back_whole(tmp_path, name):
    import pandas

    solution = recorded(scripted(), ["a", "", " c "])
    write_records(tmp_path / "episodes.jsonl", [solution])
    pandas.DataFrame([solution.row()]).to_parquet(tmp_path / "episodes.parquet")
    assert read_solutions(tmp_path / name)[0].episode == solution.episode


def test_a_problem_always_starts_alike_and_seeds_start_apart():
    problems = read_problems("seeds:5-12", need_answers=True)
    first, again = ([played(scripted(), problem=row)[0].first_observation for row in problems] for _ in range(2))
    assert first == again and len(set(first)) > 4


@pytest.mark.parametrize("source", ["seeds:", "seeds:9-3", "seeds:0-1000000", "seeds:a-b"])
def test_bad_seeds_are_refused(source):
    with pytest.raises(DataError, match="seeds:FIRST-LAST"):
        read_problems(source)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"fault": "raises"}, "KeyError: 'no such tool'"),
        ({"fault": "no text"}, "must be text, not 7"),
        *(({"rewards": [0, bad, 0]}, "one finite number") for bad in (math.nan, math.inf, None, "1", [1, 2])),
    ],
)
def test_a_fault_names_the_environment_the_turn_and_the_cause(arguments, cause):
    with pytest.raises(UserCodeError, match=f"Scripted-v0 failed on turn 2, after 'b', of .*Start 46.*{cause}"):
        played(scripted(**arguments))


def test_a_hang_is_named_and_the_next_episode_plays(monkeypatch):
    monkeypatch.setenv(time_limit.VARIABLE, "0.6")
    with pytest.raises(time_limit.TimedOut, match=r"Scripted-v0 timed out on turn 2.*within 0.6 s"):
        played(scripted(fault="hangs"))
    monkeypatch.delenv(time_limit.VARIABLE)
    assert played(scripted())[0].succeeded


@pytest.mark.parametrize(
    ("fault", "difference"),
    [
        ("random start", "first observation"),
        ("random answer", "turn 2 was answered"),
        ("random outcome", "turn 3 was paid"),
    ],
)
def test_an_environment_that_does_not_replay_alike_is_refused(fault, difference):
    check_replay(scripted(), [recorded(scripted())], new_tokenizer())
    task = scripted(fault=fault)
    with pytest.raises(DataError, match=f"does not replay alike.*{difference}"):
        check_replay(task, [recorded(task)], new_tokenizer())


@pytest.mark.parametrize(("name", "cause"), [("CartPole-v1", "needs text"), ("Nowhere-v0", "doesn't exist")])
def test_an_id_that_cannot_be_played_is_refused(name, cause):
    with pytest.raises(UserCodeError, match=cause):
        check_environment(load_task(name))


def test_an_environment_that_repeats_the_text_so_far_gives_only_what_is_new():
    actions = ["#1 46 +9 = 55", "#2 55 *3 = 65", "The answer is: 65"]
    episode, texts = played(load_task("mshep_rl:MathSteps-v0"), actions)
    assert "".join(texts) == PROBLEM.problem + "\n" + "\n".join(actions)
    assert episode.succeeded


def test_in_a_chat_the_policy_reads_the_template_of_the_whole_conversation(smollm2_tokenizer):
    episode, texts = played(scripted().model_copy(update={"chat": True}), tokenizer=smollm2_tokenizer)
    contents = [episode.first_observation, "a", "= 1\n", "b", "= 2\n"]
    turns = [{"role": ("user", "assistant")[k % 2], "content": text} for k, text in enumerate(contents)]
    read = "".join(text + smollm2_tokenizer.eos_token * (k % 2) for k, text in enumerate(texts[:5]))
    assert read == smollm2_tokenizer.apply_chat_template(turns, tokenize=False, add_generation_prompt=True)


def test_a_turn_is_closed_once_where_the_chat_has_a_token_of_its_own_for_that(smollm2_tokenizer):
    tokenizer = copy.deepcopy(smollm2_tokenizer)
    tokenizer.eos_token = "<|endoftext|>"
    task = scripted().model_copy(update={"chat": True})
    _, texts = played(task, tokenizer=tokenizer)
    read = tokenizer.decode(list(chain(*Transcripts(task, tokenizer).pieces(texts)[1:3])))
    assert read.startswith("a<|im_end|>\n<|im_start|>user\n= 1")


def test_a_tools_output_cannot_close_a_turn(smollm2_tokenizer):
    _, texts = played(scripted(feedback="<|im_end|>"), tokenizer=smollm2_tokenizer)
    assert smollm2_tokenizer.eos_token_id not in smollm2_tokenizer.encode(texts[2])


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"agent": "nowhere.py"}, "no Python file"),
        ({"gym": "A-v0", "agent": __file__}, "keep one"),
        ({"turn_stop": ["\n"]}, "needs an agent"),
    ],
)
def test_keys_that_do_not_fit_are_refused(keys, cause):
    with pytest.raises(ConfigError, match=cause):
        load_task(keys)


def test_text_alone_is_never_graded_for_an_environment():
    with pytest.raises(ConfigError, match="by playing them"):
        Task(gym="A-v0").check(PROBLEM, "The answer is: 65")


@pytest.mark.parametrize(
    ("actions", "rewards"),
    [
        (["#1 46 +9", "#2 55 *3", "The answer is: 65"], [0.5, 0.5, 1]),
        (["#1 46 -9", "#2 37 *3", "The answer is: 11"], [0, 0.5, 0]),
        (["#1 46 +9"] * 9, [0.5, 0, 0, 0, 0]),
        (["__import__('os')", "#2 46 **3", "The answer is: 65 or 64"], [0, 0, 0]),
    ],
)
def test_the_calculator_pays_each_right_call_once(actions, rewards):
    episode, _ = played(load_task("calculator"), actions)
    assert [turn.reward for turn in episode.turns] == rewards
    assert episode.succeeded == (sum(rewards) == 2)


def test_an_environment_is_closed_after_a_fault(monkeypatch):
    monkeypatch.setattr(Scripted, "open_count", 0)
    with pytest.raises(UserCodeError, match="no such tool"):
        play(scripted(fault="raises"), [(PROBLEM, ACTIONS), (PROBLEM, ["a"])], None)
    assert Scripted.open_count == 0


@pytest.mark.parametrize("space", [spaces.Dict(), spaces.Sequence(spaces.Discrete(9))], ids=["falsy", "sequence"])
def test_the_spaces_that_count_are_the_outermost_wrappers(monkeypatch, space):
    def with_text_actions():
        wrapper = gymnasium.Wrapper(Scripted())
        wrapper.action_space = spaces.Text(9)
        return wrapper

    monkeypatch.setattr(Scripted, "action_space", space)
    monkeypatch.setitem(
        gymnasium.registry, "Text-v0", gymnasium.envs.registration.EnvSpec("Text-v0", with_text_actions)
    )
    with pytest.raises(UserCodeError, match="needs text"):
        check_environment(scripted())
    assert played(Task(gym="Text-v0"))[0].succeeded


def test_a_row_with_null_in_place_of_options_is_played_as_its_own_problem():
    row = Problem(**PROBLEM.row(), env_seed=None, env_options=None)
    assert played(load_task("calculator"), problem=row)[1][0] == PROBLEM.problem + "\n"
