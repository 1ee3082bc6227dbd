import json

import pytest

from mshep_rl.data import read_solutions, write_jsonl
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
