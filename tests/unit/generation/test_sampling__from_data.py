from tests.helpers import mshep


def test_responses_that_come_out_as_one_step_are_warned_of(lab_model, tmp_path):
    (tmp_path / "task.yaml").write_text("step_rule: marker")
    line = f"sample {lab_model} lab:test problems=2 n=2 max_new_tokens=9 --task {tmp_path}/task.yaml"
    assert "4 of 4 responses come out as one step" in mshep(f"{line} --out {tmp_path}/drawn.jsonl").stderr
