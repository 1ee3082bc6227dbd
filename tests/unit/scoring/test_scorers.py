"""A scorer of any kind, wherever a reward model is taken."""

import asyncio
import json

import httpx
import numpy as np
import pytest

import mshep_rl
from mshep_rl.data import write_jsonl
from mshep_rl.errors import ConfigError, UserCodeError
from mshep_rl.gym import MathSteps, OrmReward, PrmReward
from mshep_rl.lab import counting
from mshep_rl.lab.problems import solve
from mshep_rl.scoring import to_file
from mshep_rl.scoring.local_server import served
from mshep_rl.scoring.server import create_app
from tests import user_code
from tests.helpers import mshep

NAME = "tests.user_code:minus_length"
ITEMS = [("p", ["ab\n", "c"]), ("q", [])]


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with served(NAME, tmp_path_factory.mktemp("server") / "log") as url:
        yield url


@pytest.fixture
def solutions(tmp_path):
    responses = {"#### 8": [False], "a\n#### 7": [True, True], "a long one\n#### 7": [False, False]}
    rows = [{"problem": "p", "answer": 7, "response": text, "labels": labels} for text, labels in responses.items()]
    write_jsonl(tmp_path / "in.jsonl", rows)
    return tmp_path / "in.jsonl"


def test_every_kind_of_scorer_gives_the_same_scores(url):
    as_array = lambda problem, steps: np.array(user_code.minus_length(problem, steps))  # noqa: E731
    for source in (NAME, url, user_code.minus_length, as_array, user_code.Batched(), "tests.user_code:Batched"):
        assert mshep_rl.load_scorer(source).score(ITEMS) == [[-2, -1], []]


def test_a_function_can_be_an_orm(url):
    assert mshep_rl.load_scorer(NAME, "orm").score(ITEMS[:1]) == [[-1]]
    assert mshep_rl.load_scorer(lambda problem, steps: len(steps), "orm").score(ITEMS) == [[2], [0]]
    with pytest.raises(ConfigError, match="of the kind prm, where orm is needed"):
        mshep_rl.load_scorer(url, "orm")


@pytest.mark.parametrize("result", [None, [1.0], [1.0, float("nan")], [1.0, None], ["1", "2"], "12", 0.5])
def test_a_result_that_is_not_one_number_a_step_is_named_with_the_row(result):
    def mine(problem, steps):
        return result

    with pytest.raises(UserCodeError, match=r"mine failed on the problem 'p'.*one finite number a step"):
        mshep_rl.load_scorer(mine).score(ITEMS)


def test_the_commands_take_a_function_or_a_url(url, solutions, lab_model, tmp_path):
    for scorer in (NAME, url):
        mshep(f"score {scorer} {solutions} --out {tmp_path}/scored.jsonl")
        assert [row.step_scores for row in mshep_rl.read_solutions(tmp_path / "scored.jsonl")] == [
            [-6],
            [-1, -6],
            [-10, -6],
        ]
        f1 = json.loads(mshep(f"evaluate {scorer} {solutions} --threshold -7 --json").stdout)
        assert (f1["accuracy_on_right"], f1["accuracy_on_wrong"]) == (1, 0.5)
        mshep(f"search {lab_model} {scorer} {solutions} max_new_tokens=8 --task lab --out {tmp_path}/found.jsonl")
        (found,) = mshep_rl.read_solutions(tmp_path / "found.jsonl")
        assert found.step_scores == user_code.minus_length("", found.steps) != []


@pytest.mark.parametrize(("pooling", "best"), [("min", 0), ("mean", 1)])
def test_reranking_by_real_numbers(solutions, pooling, best):
    (chosen,) = mshep_rl.rerank(NAME, solutions, pooling=pooling)
    assert chosen.steps == mshep_rl.read_solutions(solutions)[best].steps


def test_gymnasium_takes_a_function():
    env = OrmReward(PrmReward(MathSteps(), user_code.minus_length), NAME)
    env.reset(options={"problem": "1 + 2?", "answer": 3})
    assert [env.step(text)[1] for text in ("abc", "The answer is: 3")] == [-3, 1 - 16 - 16]


@pytest.mark.parametrize(("subset", "solve"), [("", solve), ("counting:", counting.solve)])
def test_the_oracle_is_a_scorer_like_any_other(subset, solve, tmp_path):
    problem = mshep_rl.read_problems(f"lab:{subset}test")[0]
    right = solve(problem.problem)
    rows = [{"problem": problem.problem, "steps": steps} for steps in (right, [right[0], "Wrong.\n"])]
    write_jsonl(tmp_path / "in.jsonl", rows)
    for kind in ("prm", "orm"):
        assert mshep(f"score lab:oracle {tmp_path}/in.jsonl --kind {kind} --out {tmp_path}/{kind}.jsonl").exit_code == 0
    assert [row.step_scores for row in mshep_rl.read_solutions(tmp_path / "prm.jsonl")] == [[1] * len(right), [1, 0]]
    assert [row.score for row in mshep_rl.read_solutions(tmp_path / "orm.jsonl")] == [1, 0]


def test_a_recipe_takes_the_oracle_but_not_for_other_steps_than_lines(tmp_path):
    line = f"run lab given.prm=lab:oracle --until audit --dry-run --out {tmp_path}"
    assert mshep(line).exit_code == 0
    assert "step rule line" in mshep(f"{line} task.step_rule=paragraph").stderr


def test_a_served_function_that_fails_harms_only_its_own_request():
    scorer = mshep_rl.load_scorer(lambda problem, steps: [1 / int(problem)] * len(steps))

    async def ask():
        client = httpx.AsyncClient(transport=httpx.ASGITransport(create_app([scorer])), base_url="http://app")
        bodies = [{"items": [{"problem": problem, "steps": ["a"]}]} for problem in "204"]
        return await asyncio.gather(*(client.post("/score", json=body) for body in bodies))

    first, failed, last = asyncio.run(ask())
    assert (first.json(), last.json()) == ({"step_scores": [[0.5]]}, {"step_scores": [[0.25]]})
    assert failed.status_code == 500 and "ZeroDivisionError" in failed.text


def test_mshep_score_resumes_and_leaves_nothing_behind(solutions, tmp_path, monkeypatch):
    def scorer(problem, steps):
        asked.append(steps)
        if len(asked) == 2:
            raise KeyboardInterrupt
        return [0.5] * len(steps)

    asked, line = [], f"score {NAME} {solutions} --json --out {tmp_path}/out.jsonl"
    monkeypatch.setattr(to_file, "ROWS_AT_ONCE", 1)
    monkeypatch.setattr(user_code, "minus_length", scorer)
    (out := tmp_path / "out.jsonl").write_text("an earlier result")
    assert (mshep(line).exit_code, out.read_text()) == (130, "an earlier result")
    assert json.loads(mshep(line).stdout) == {"solutions": 3, "too_long": 0}
    assert len(asked) == 4 and len(mshep_rl.read_solutions(out)) == 3
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.jsonl", "out.jsonl"]

    asked[:] = []
    mshep(line)
    mshep(line.replace(NAME, "tests.user_code:seven"))  # Another scorer does not go on from that work.
    assert [row.step_scores for row in mshep_rl.read_solutions(out)] == [[0], [0, 0], [0, 0]]
