import json

from mshep_rl.data import write_jsonl
from tests.helpers import mshep


def test_the_bound_holds_for_each_strategy_and_short_completions_are_warned_of(lab_model, tmp_path):
    right, wrong = ["#1 1\n", "#2 2\n", "#### 7"], ["#1 1\n", "#2 3\n", "#3 4\n", "#### 8"]
    write_jsonl(tmp_path / "in.jsonl", [{"problem": "Start 1", "answer": 7, "steps": own} for own in (right, wrong)])
    (tmp_path / "task.yaml").write_text("answer_form: hashes")
    line = f"label {lab_model} {tmp_path}/in.jsonl n=3 --task {tmp_path}/task.yaml --json"
    bound = mshep(f"{line} max_new_tokens=3 --bound")
    costs = json.loads(bound.stdout)
    assert {name: cost["completions"] for name, cost in costs.items()} == {"paper": 15, "exact": 15, "fast": 6}
    assert "goes on for more than max_new_tokens=3" in bound.stderr
    assert "goes on for more" not in mshep(f"{line} max_new_tokens=40 --bound").stderr
    for name, cost in costs.items():
        done = mshep(f"{line} max_new_tokens=3 strategy={name} --out {tmp_path}/{name}.jsonl")
        ledger = json.loads(done.stdout)
        assert 0 < ledger["completions"] <= cost["completions"] and "goes on for more" in done.stderr
        assert ledger["generated_tokens"] <= cost["generated_tokens"]
