"""A solution with `copies` counts as often as it was sampled."""

import json
import random
from math import comb

import pytest

from mshep_rl.data import read_solutions, write_jsonl, write_records
from mshep_rl.errors import DataError
from mshep_rl.evaluation import accuracy, accuracy_against_n, pools_of, verify
from mshep_rl.generation import deduplicate
from mshep_rl.records import Solution
from mshep_rl.tasks import Task
from mshep_rl.training.validation import report
from tests.helpers import mshep


def candidate(answer, work="work", score=0.5, id="1", **fields):
    scores = {"step_scores": [score, 1], "score": score}
    steps = [f"{work}\n", f"#### {answer}"]
    return Solution(id=id, problem="p", answer="4", steps=steps, correct=answer == 4, **scores, **fields)


POOL = [candidate(5, "a", 0.9), candidate(5, "b", 0.8), candidate(4, "c", 0.3, copies=6)]


def test_mshep_verify_counts_copies_in_every_figure_and_in_its_choice(tmp_path):
    write_records(source := tmp_path / "in.jsonl", POOL)
    found = json.loads(mshep(f"verify {source} --out {tmp_path}/out.jsonl --choose weighted_vote --json").stdout)
    expected = {"n": 8, "pass_at_1": 0.75, "self_consistency": 1, "prm_vote": 1, "orm_vote": 1, "prm": 0, "orm": 0}
    assert {key: found[key] for key in expected} == expected
    assert [row.chosen_answer for row in read_solutions(tmp_path / "out.jsonl")] == ["4"]


def test_the_curve_draws_samples_and_not_rows():
    curve = accuracy_against_n(pools_of(POOL, Task(), ["prm"]), draws=1500)
    assert [point["n"] for point in curve] == [1, 2, 4, 8]
    assert curve[0]["self_consistency"] == curve[0]["pass_at_n"] == 0.75
    for point in curve:
        n = point["n"]
        assert point["pass_at_n"] == pytest.approx(1 - comb(2, n) / comb(8, n), abs=0.03)
        assert point["prm"] == pytest.approx(comb(6, n) / comb(8, n), abs=0.03)  # Either wrong one outscores it.


def test_removing_duplicates_changes_no_figure():
    rng = random.Random(0)
    rows = []
    for problem in map(str, range(30)):
        kinds = [candidate(rng.randint(3, 5), f"way {k}", rng.random(), problem) for k in range(5)]
        rows += rng.choices(kinds, weights=[8, 4, 2, 1, 1], k=16)
    fewer = deduplicate(rows)
    assert len(fewer) < len(rows) / 3
    assert verify(pools_of(fewer, Task(), ["prm", "orm"])) == verify(pools_of(rows, Task(), ["prm", "orm"]))
    assert accuracy(fewer) == pytest.approx(sum(row.correct for row in rows) / len(rows))


def test_in_accuracy_a_problem_weighs_the_same_whatever_its_copies():
    assert accuracy([candidate(4, copies=7), candidate(5, id="2")]) == 0.5


def test_a_reward_models_validation_counts_copies():
    figures = report([(0.9, True), (0.1, False)], [(row, row.score) for row in POOL])
    assert (figures["pass_at_1"], figures["candidates_a_problem"]) == (0.75, 8)


def test_a_tables_gap_is_one_copy_and_a_pool_has_copies_for_each_response(tmp_path):
    rows = [{"problem": "p", "answer": 4, "steps": ["4"], "copies": copies} for copies in (None, "", " 3")]
    write_jsonl(tmp_path / "in.jsonl", [*rows, {"problem": "p", "answer": 4, "response": ["4", "5"], "copies": [6, 2]}])
    assert [row.copies for row in read_solutions(tmp_path / "in.jsonl")] == [1, 1, 3, 6, 2]


def test_more_copies_than_could_be_drawn_are_refused():
    with pytest.raises(DataError, match="1,000,000,000 samples by their `copies`"):
        accuracy_against_n(pools_of([candidate(4, copies=10**9)], Task(), []))


def test_a_file_with_labellings_own_rollouts_is_no_sample_to_verify(tmp_path):
    row = {"problem": "p", "answer": "7", "steps": ["#### 7"]}
    write_jsonl(tmp_path / "labels.jsonl", [row, row | {"from_rollout": True}])
    result = mshep(f"verify {tmp_path}/labels.jsonl")
    assert result.exit_code == 1 and "rollouts that labelling added" in result.stderr
