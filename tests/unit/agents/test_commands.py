"""What the commands, the estimates and the report make of episodes."""

import json

import pytest

from mshep_rl.data import write_records
from mshep_rl.experiments import report
from mshep_rl.pipeline.stage import Preview
from mshep_rl.records import Episode, Problem, Solution, Turn
from mshep_rl.tasks import load_task
from tests.helpers import mshep

PROBLEM = Problem(id="p", problem="Start 46 #1 wins 9 ?", answer="55", solution="#1 46 +9\nThe answer is: 55")
TURNS = (Turn("#1 46 +9", "= 55\n", 1.0), Turn("The answer is: 54", "", 0.0))
EPISODE = Solution(**PROBLEM.row(), **Episode(TURNS).fields(), step_scores=[0.9, 0.9])


def always_good(problem, steps):
    return [1.0] * len(steps)


@pytest.fixture
def file(tmp_path):
    write_records(tmp_path / "episodes.jsonl", [EPISODE])
    return tmp_path / "episodes.jsonl"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("verify {file} --regrade", "their environment graded"),
        ("search model prm {file} --task calculator", "beam search cannot play"),
        ("label model {file} --task calculator --bound", "limits only a turn"),
        ("shape turns --scores 0.9", "give a file of episodes"),
    ],
)
def test_what_cannot_be_done_with_episodes_is_refused(file, line, cause):
    result = mshep(line.format(file=file))
    assert result.exit_code == 1 and cause in result.stderr


def test_under_blame_the_advantages_shown_hold_the_turns_rewards(file, tmp_path):
    (tmp_path / "mine.yaml").write_text(
        "{turns: {}, step: {transforms: [{type: blame}]}, advantage: {clock: step, estimator: reinforce}}"
    )
    assert json.loads(mshep(f"shape {tmp_path}/mine.yaml {file} --json").stdout)["advantages"] == [1, 0]


def test_score_shows_the_observations(file):
    assert "= 55" in mshep(f"score {__name__}:always_good {file}").stdout


def test_the_report_shows_what_the_environment_showed():
    row = EPISODE.row() | {"first_observation": "It opens so.", "answer": None}
    row |= {"step_rewards": [1, 0], "terminal_reward": 0}
    page = report._template().render(
        samples={"arm": [(row, 1, "")]}, audits={}, best_of_n={}, ledgers={}, batches={}, configs={}
    )
    assert "It opens so." in page and 'observation">= 55<' in page and "gold answer is" not in page


def test_an_estimate_does_not_hold_an_episode_to_the_limit_of_one_turn():
    preview = Preview("lab", lambda: {"train": [PROBLEM]}, "train", dry_run=True)
    preview.response_tokens["sample"] = 30
    assert preview.lengths(load_task("calculator"), "lab", "sample", limit=8)[1] == 30
    assert preview.lengths(load_task("calculator"), "lab", "verify", limit=4)[1] > 4
