"""A scorer that the user wrote, the digest by which any scorer is known, and scoring in windows."""

import shutil

import pytest
from fastapi.testclient import TestClient

import mshep_rl
from mshep_rl.data import read_solutions, write_jsonl
from mshep_rl.errors import RewardError, UserCodeError
from mshep_rl.lab.model import new_model
from mshep_rl.scoring.card import Description
from mshep_rl.scoring.client import RewardClient
from mshep_rl.scoring.loading import load_scorer
from mshep_rl.scoring.scorer import LoadedScorer, TooLong, WindowedScorer, WindowScores
from mshep_rl.scoring.server.app import RewardServer
from tests.helpers import mshep

NAME = "tests.user_code:minus_length"
ITEMS = [("p", ["ab\n", "c"]), ("q", [])]


def test_an_orm_that_scores_every_step_gives_its_last_score():
    assert load_scorer(NAME, "orm").score(ITEMS[:1]) == [[-1]]


def test_an_orm_may_return_one_number_and_is_asked_about_a_solution_with_no_steps():
    assert load_scorer(lambda problem, steps: len(steps), "orm").score(ITEMS) == [[2], [0]]


@pytest.mark.parametrize("result", [None, [1.0], [1.0, float("nan")], [1.0, None], ["1", "2"], "12", 0.5])
def test_a_result_that_is_not_one_number_a_step_is_named_with_the_row(result):
    def mine(problem, steps):
        return result

    with pytest.raises(UserCodeError, match=r"mine failed on the problem 'p'.*one finite number a step"):
        mshep_rl.load_scorer(mine).score(ITEMS)


def test_a_reward_model_is_known_by_its_weights_and_not_by_its_folder(untrained_reward_models, tmp_path):
    original = load_scorer(untrained_reward_models["prm"]).content()
    copy = shutil.copytree(untrained_reward_models["prm"], tmp_path / "copy")
    assert load_scorer(copy).content() == original
    new_model(seed=1)[0].save_pretrained(copy)
    assert load_scorer(copy).content() != original


class Short(LoadedScorer):
    """It reads 10 characters. A step's score is the number of characters that it has read up to there."""

    def __init__(self, kind):
        self.card = Description(kind=kind)

    def score(self, items):
        if any(len(problem + "".join(steps)) > 10 for problem, steps in items):
            raise TooLong("too long")
        rows = [[len("".join(steps[: k + 1])) for k in range(len(steps))] for _, steps in items]
        return rows if self.card.kind == "prm" else [row[-1:] for row in rows]


LONG_ITEMS = [("pp", ["aa"] * 4), ("pp", ["aa"] * 7), ("pp", ["a", "b" * 30, "c"])]
LONG_PROBLEM, LONG_STEPS = "Start 1", [f"#{k % 9} 7 +2 = 9\n" for k in range(90)]


def test_windows_overlap_and_leave_what_fits_alone():
    rows = WindowedScorer(Short("prm")).score(LONG_ITEMS)
    assert rows == [[2, 4, 6, 8], [2, 4, 6, 8, 6, 8, 6], [1, 7, 1]]
    assert [isinstance(row, WindowScores) for row in rows] == [False, True, True]


def test_closing_says_how_many_solutions_were_scored_in_windows(caplog):
    scorer = WindowedScorer(Short("prm"))
    scorer.score(LONG_ITEMS)
    scorer.close()
    assert "2 of 3 solutions passed the PRM's context" in caplog.text


def test_an_orm_scores_the_last_steps_that_fit():
    assert WindowedScorer(Short("orm")).score([("pp", ["aaaaa", "bbbb", "ccc"])]) == [[7]]


def test_a_problem_that_alone_is_too_long_is_an_error():
    with pytest.raises(TooLong):
        WindowedScorer(Short("prm")).score([("p" * 11, ["a", "b"])])


def test_a_long_trace_is_an_error_unless_the_task_asks_for_windows(untrained_reward_models, tmp_path):
    prm = untrained_reward_models["prm"]
    write_jsonl(tmp_path / "in.jsonl", [{"problem": LONG_PROBLEM, "steps": LONG_STEPS}])
    (tmp_path / "task.yaml").write_text("past_context: window")
    line = f"score {prm} {tmp_path}/in.jsonl --out {tmp_path}/out.jsonl"
    assert "past_context: window" in mshep(line).stderr
    assert "1 of 1 solutions passed" in mshep(f"{line} --task {tmp_path}/task.yaml").stderr
    scores = read_solutions(tmp_path / "out.jsonl")[0].step_scores
    (first_five,) = load_scorer(prm).score([(LONG_PROBLEM, LONG_STEPS[:5])])
    assert len(scores) == 90 and scores[:5] == pytest.approx(first_five, abs=1e-5)


def test_a_served_model_is_scored_in_the_same_windows(untrained_reward_models):
    model, items = load_scorer(untrained_reward_models["prm"]), [(LONG_PROBLEM, LONG_STEPS)]
    client = RewardClient("http://testserver", "prm")
    client._http = TestClient(RewardServer([model]).app)
    with pytest.raises(RewardError, match="past the reward model's limit"):
        client.score(items)
    assert WindowedScorer(client).score(items)[0] == pytest.approx(WindowedScorer(model).score(items)[0], abs=1e-5)
