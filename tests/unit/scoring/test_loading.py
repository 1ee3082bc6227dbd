"""A scorer of any kind, wherever a reward model is taken."""

import json

import numpy as np
import pytest

import mshep_rl
from mshep_rl.data import read_solutions, write_jsonl
from mshep_rl.errors import ConfigError
from mshep_rl.gym import MathSteps, OrmReward, PrmReward
from mshep_rl.lab import counting
from mshep_rl.lab.problems import solve
from mshep_rl.scoring.loading import load_scorer, score_kind
from mshep_rl.scoring.server.local import served
from tests import user_code
from tests.helpers import mshep
from tests.unit.scoring.server.fakes import LOW, serving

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


def test_a_served_scorer_of_the_other_kind_is_refused(url):
    with pytest.raises(ConfigError, match="of the kind prm, where orm is needed"):
        load_scorer(url, "orm")


@pytest.fixture(params=["function", "url"])
def source(request, url):
    return NAME if request.param == "function" else url


def test_mshep_score_takes_a_function_or_a_url(source, solutions, tmp_path):
    mshep(f"score {source} {solutions} --out {tmp_path}/scored.jsonl")
    assert [row.step_scores for row in read_solutions(tmp_path / "scored.jsonl")] == [[-6], [-1, -6], [-10, -6]]


def test_mshep_evaluate_takes_a_function_or_a_url(source, solutions):
    metrics = json.loads(mshep(f"evaluate {source} {solutions} --threshold -7 --json").stdout)
    assert (metrics["accuracy_on_right"], metrics["accuracy_on_wrong"]) == (1, 0.5)


def test_mshep_search_takes_a_function_or_a_url(source, solutions, lab_model, tmp_path):
    mshep(f"search {lab_model} {source} {solutions} max_new_tokens=8 --task lab --out {tmp_path}/found.jsonl")
    (found,) = read_solutions(tmp_path / "found.jsonl")
    assert found.step_scores == user_code.minus_length("", found.steps) != []


@pytest.mark.parametrize(("pooling", "best"), [("min", 0), ("mean", 1)])
def test_reranking_takes_a_function_whose_scores_are_any_real_numbers(solutions, pooling, best):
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


def test_a_scorer_says_what_its_scores_are_from_a_folder_or_a_url(untrained_reward_models):
    for source, kind in ((untrained_reward_models["prm"], "probabilities"), (LOW, None)):
        with serving(source) as url:
            assert [score_kind(source), score_kind(url), score_kind(load_scorer(url))] == [kind] * 3


def test_the_oracles_scores_are_probabilities():
    assert score_kind("lab:oracle") == score_kind(load_scorer("lab:oracle")) == "probabilities"
