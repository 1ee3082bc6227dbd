"""What the label stage tells a dry run, and what becomes of given labels."""

import json

import pytest

from mshep_rl.data import read_problems, write_jsonl
from mshep_rl.pipeline.recipe import load_recipe
from mshep_rl.pipeline.stage import Job
from mshep_rl.pipeline.stages.label import as_the_policy_writes
from mshep_rl.records import Solution
from tests.helpers import mshep, stage_of
from tests.unit.pipeline.fakes import numbered


def label_size(keys, folder):
    line = f"run lab data.train_problems=50 sample.n=15 {keys} --until label --dry-run --json --out {folder}/run"
    return json.loads(mshep(line).stdout)["sizes"]["label"]


def test_each_strategy_gives_its_own_bound(tmp_path):
    exact, adaptive = (label_size(f"label.strategy={name}", tmp_path) for name in ("exact", "adaptive"))
    assert exact["completions"] == pytest.approx(50 * 15 * 5.5 * 8, rel=0.15)
    assert adaptive["completions"] < 0.8 * exact["completions"]


def test_a_method_that_draws_nothing_gives_no_completions(tmp_path):
    assert label_size("label.method=outcome", tmp_path) == {"problems": 50, "solutions": 750}


def test_given_labels_lose_the_problems_of_a_further_test_set(tmp_path):
    (tmp_path / "data").mkdir()
    for split, number in (("validation", 0), ("test", 1)):
        numbered(tmp_path / "data" / f"{split}.jsonl", [number])
    rows = [{"problem": f"q{n}", "answer": n, "steps": ["a"], "labels": [True]} for n in range(4)]
    write_jsonl(tmp_path / "given.jsonl", rows)
    keys = [f"given.labels={tmp_path}/given.jsonl", f"tests.more={numbered(tmp_path / 'more.jsonl', [2])}"]
    stage_of(load_recipe("smollm2-gsm8k", keys), "label").run(Job(tmp_path, tmp_path))
    assert [row.problem for row in read_problems(tmp_path / "labels.jsonl")] == ["q3"]


def test_given_labels_keep_one_value_a_step_when_the_answer_becomes_a_step():
    steps = ["Step 1: a", "Step 2: b The answer is: 4"]
    row = Solution(
        id="", problem="p", answer="4", steps=steps, labels=[True, False], step_scores=[0.9, 0.2], hits=[1, 0]
    )
    written = Solution(**as_the_policy_writes(row).row())
    assert (written.steps[1:], written.step_scores, written.hits) == (
        ["b", "The answer is: 4"],
        [0.9, 0.2, 0.2],
        [1, 0, 0],
    )
