"""`mshep run` on two workers, killed outright in the middle of PPO. `make test-cluster` runs this."""

import json

from mshep_rl.data import read_solutions, write_jsonl
from mshep_rl.data.files import follow_jsonl
from mshep_rl.runtime.processes import kill
from tests.live.running import finish_times, mshep_run


def test_ppo_resumes_after_kill_9_and_workers_change_no_row(toy, judges, tmp_path):
    for split, numbers in (("train", range(80)), ("test", range(80, 100))):
        write_jsonl(tmp_path / f"{split}.jsonl", [{"problem": f"Start {n}", "answer": 7} for n in numbers])
    task = {split: f"{tmp_path}/{split}.jsonl" for split in ("train", "test")} | {"prompt": "The {problem} ?\n"}
    short = {"max_new_tokens": 24}
    flags = {"rollout": short | {"batch_size": 16, "micro_batch_size": 8}, "train": {"batch_size": 8}}
    recipe = {"task": task, "model": f"{toy}/policy", "data": {"validation_problems": 4}, "sft": None, "orm": None}
    recipe |= {"given": {"prm": str(judges["prm"])}, "verify": short | {"n": 4}, "evaluate": short}
    recipe |= {"ppo": {"iterations": 20, "shaping": "paper", "flags": flags}, "ignore_audit": True}
    (tmp_path / "recipe.yaml").write_text(json.dumps(recipe))
    line, out = f"{tmp_path}/recipe.yaml", tmp_path / "run"

    with mshep_run(f"{line} workers=2", out) as run:
        run.wait_for(out / "ppo.partial/ckpt/checkpoints_ppo_ray/_critic/global_step6")  # It is being written.
        run.process.kill()
        kill(list(run.seen))
    before, begun = finish_times(out), follow_jsonl(out / "ppo.partial/metrics.jsonl")()
    with mshep_run(f"{line} workers=2", out) as run:
        assert run.finish() == 0, run.stderr
    rows = follow_jsonl(out / "ppo/metrics.jsonl")()
    assert rows[:4] == begun[:4] and [row["iteration"] for row in rows] == list(range(1, 21))
    assert finish_times(out).items() > before.items()
    assert json.loads((out / "results.json").read_text())["ppo"]["rollouts"] == 320

    alone = tmp_path / "alone"
    with mshep_run(f"{line} method=sft", alone) as run:
        assert run.finish() == 0, run.stderr
    for file in ("verify/test.jsonl", "evaluate/sft_test.jsonl"):
        shared, single = read_solutions(out / file), read_solutions(alone / file)
        assert [(row.text, len(row.step_scores or ())) for row in shared] == [
            (row.text, len(row.step_scores or ())) for row in single
        ]
