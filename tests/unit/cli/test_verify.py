import json

import pytest

from mshep_rl.data import read_solutions, write_jsonl, write_records
from tests.helpers import mshep
from tests.unit.evaluation.fakes import POOL_WITH_COPIES, candidate


@pytest.fixture
def source(tmp_path):
    """A pool in which only the PRM prefers the right answer."""
    pool = [candidate("7", [0.9, 0.8], score=0.1), *(candidate(a, [0.1, 0.9], score=0.9) for a in ("1/2", "0.5"))]
    write_records(tmp_path / "in.jsonl", pool)
    return tmp_path / "in.jsonl"


def test_it_reports_all_five_verifiers(source):
    found = json.loads(mshep(f"verify {source} --json").stdout)
    keys = ("self_consistency", "orm", "orm_vote", "prm", "prm_vote", "best_of_n", "weighted_vote")
    assert [found[key] for key in keys] == [0, 0, 0, 1, 1, 1, 1]


def test_it_draws_a_plot(source, tmp_path):
    mshep(f"verify {source} --plot {tmp_path}/plot.svg")
    assert "PRM-weighted vote" in (tmp_path / "plot.svg").read_text()


def test_it_takes_another_pooling(source):
    assert json.loads(mshep(f"verify {source} --pooling last --json").stdout)["best_of_n"] == 0


def test_its_table_has_intervals(source):
    assert "95% interval" in mshep(f"verify {source}").stdout


@pytest.mark.parametrize(("flags", "answer"), [("", "1"), ("--choose self_consistency", "2")])
def test_solutions_are_chosen_with_no_gold_answer(tmp_path, flags, answer):
    pool = [candidate(None, [1, 1]), candidate("2"), candidate("1", [0.9, 0.9]), candidate("2.0")]
    write_records(source := tmp_path / "in.jsonl", [row.model_copy(update={"answer": None}) for row in pool])
    assert "--out FILE" in mshep(f"verify {source}").stderr
    assert json.loads(mshep(f"verify {source} --out {tmp_path}/out.jsonl {flags} --json").stdout) == {"written": 1}
    assert [row.chosen_answer for row in read_solutions(tmp_path / "out.jsonl")] == [answer]


def test_a_chosen_solution_keeps_its_own_logits(tmp_path):
    pool = [candidate("5", [-1, 2], score=-3), candidate("7", [4, 3], score=2)]
    write_records(source := tmp_path / "in.jsonl", pool)
    mshep(f"verify {source} --out {tmp_path}/out.jsonl")
    (chosen,) = read_solutions(tmp_path / "out.jsonl")
    assert (chosen.step_scores, chosen.score, chosen.correct) == ([4, 3], 2, True)


def test_mshep_verify_counts_copies_in_every_metric_and_in_its_choice(tmp_path):
    write_records(source := tmp_path / "in.jsonl", POOL_WITH_COPIES)
    found = json.loads(mshep(f"verify {source} --out {tmp_path}/out.jsonl --choose weighted_vote --json").stdout)
    expected = {"n": 8, "pass_at_1": 0.75, "self_consistency": 1, "prm_vote": 1, "orm_vote": 1, "prm": 0, "orm": 0}
    assert {key: found[key] for key in expected} == expected
    assert [row.chosen_answer for row in read_solutions(tmp_path / "out.jsonl")] == ["4"]


def test_a_file_with_labellings_own_rollouts_is_no_sample_to_verify(tmp_path):
    row = {"problem": "p", "answer": "7", "steps": ["#### 7"]}
    write_jsonl(tmp_path / "labels.jsonl", [row, row | {"from_rollout": True}])
    result = mshep(f"verify {tmp_path}/labels.jsonl")
    assert result.exit_code == 1 and "rollouts that labelling added" in result.stderr


def test_mshep_verify_grades_and_votes_by_the_checker(tmp_path):
    responses = ["Answer: Rome", "Answer: new york", "Answer: NEW YORK"]
    write_jsonl(tmp_path / "in.jsonl", [{"problem": "p", "answer": "New\nYork", "response": responses}])
    (tmp_path / "task.yaml").write_text("checker: tests.user_code:same_words")
    metrics = json.loads(mshep(f"verify {tmp_path}/in.jsonl --task {tmp_path}/task.yaml --json").stdout)
    assert (metrics["pass_at_1"], metrics["self_consistency"]) == (pytest.approx(2 / 3), 1)
