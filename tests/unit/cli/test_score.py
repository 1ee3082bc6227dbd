import json

import pytest

from mshep_rl.data import read_solutions, write_jsonl, write_records
from mshep_rl.records import Solution
from tests import user_code
from tests.helpers import mshep

NAME = "tests.user_code:minus_length"


@pytest.fixture
def score(tmp_path):
    """Runs `mshep score` on three solutions, into out.jsonl."""
    rows = [{"problem": "p", "answer": 7, "response": text} for text in ("#### 8", "a\n#### 7", "a long one\n#### 7")]
    write_jsonl(tmp_path / "in.jsonl", rows)
    return lambda scorer=NAME: mshep(f"score {scorer} {tmp_path}/in.jsonl --json --out {tmp_path}/out.jsonl")


@pytest.fixture
def asked(monkeypatch):
    """The solutions that the scorer NAME has been asked about. The second call is interrupted."""

    def scorer(problem, steps):
        asked.append(steps)
        if len(asked) == 2:
            raise KeyboardInterrupt
        return [0.5] * len(steps)

    asked = []
    monkeypatch.setattr("mshep_rl.scoring.solutions.ROWS_AT_ONCE", 1)
    monkeypatch.setattr(user_code, "minus_length", scorer)
    return asked


def test_an_interruption_leaves_an_earlier_result_as_it_is(score, asked, tmp_path):
    (tmp_path / "out.jsonl").write_text("an earlier result")
    assert score().exit_code == 130
    assert (tmp_path / "out.jsonl").read_text() == "an earlier result"


def test_it_resumes_and_leaves_nothing_behind(score, asked, tmp_path):
    score()
    assert json.loads(score().stdout) == {"solutions": 3, "too_long": 0}
    assert len(asked) == 4 and len(read_solutions(tmp_path / "out.jsonl")) == 3
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.jsonl", "out.jsonl"]


def test_another_scorer_does_not_go_on_from_unfinished_work(score, asked, tmp_path):
    score()
    score("tests.user_code:seven")
    assert [row.step_scores for row in read_solutions(tmp_path / "out.jsonl")] == [[0], [0, 0], [0, 0]]


@pytest.mark.parametrize(("scorer", "shown"), [(NAME, "-10.000"), (f"{NAME} --kind orm", "-6.000")])
def test_without_a_file_it_shows_the_scores(score, tmp_path, scorer, shown):
    printed = mshep(f"score {scorer} {tmp_path}/in.jsonl").stdout
    assert shown in printed and "a long one" in printed


@pytest.fixture
def score_a_long_one(untrained_reward_models, tmp_path):
    """Runs `mshep score` on a solution with markup in it, and on one that passes the PRM's context."""
    short = Solution(id="1", problem="Start 1 #1 wins 2 ?", answer="3", steps=["[red]a\x1b[2J", "b"])
    long = short.model_copy(update={"steps": ["#1 1 +2 = 3\n"] * 90, "step_scores": [1] * 90})
    write_records(tmp_path / "in.jsonl", [short, long])
    line = f"score {untrained_reward_models['prm']} {tmp_path}/in.jsonl --out {tmp_path}/out.jsonl"
    return lambda flags="": mshep(f"{line} {flags}")


def test_a_solution_that_is_too_long_is_refused(score_a_long_one, tmp_path):
    assert "--skip-too-long" in score_a_long_one().stderr
    assert not (tmp_path / "out.jsonl").exists()


def test_a_skipped_solution_is_counted_and_loses_its_old_scores(score_a_long_one, tmp_path):
    assert "1 of 2 solutions pass" in score_a_long_one("--skip-too-long").stderr
    assert read_solutions(tmp_path / "out.jsonl")[1].step_scores is None


def test_markup_and_escape_codes_are_shown_as_text(score_a_long_one, tmp_path):
    printed = score_a_long_one("--skip-too-long --show 1").stdout
    first, _ = read_solutions(tmp_path / "out.jsonl")
    assert f"{first.step_scores[0]:.3f} │ [red]a\\x1b[2J" in printed
