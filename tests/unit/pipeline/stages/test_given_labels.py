from mshep_rl.data import read_problems, write_jsonl
from mshep_rl.pipeline.recipe import load_recipe
from mshep_rl.pipeline.stage import Job
from mshep_rl.pipeline.stages.given_labels import as_the_policy_writes
from mshep_rl.records import Solution
from tests.helpers import stage_of
from tests.unit.pipeline.fakes import numbered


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
