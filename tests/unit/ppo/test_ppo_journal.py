"""What a resumed PPO run keeps of the files beside its model."""

from mshep_rl.data.files import follow_jsonl
from mshep_rl.ppo.journal import VALIDATION_FILE, Journal


def test_an_iteration_that_is_evaluated_again_has_one_point(tmp_path):
    first = Journal(tmp_path, {}, done=0)
    for iteration in (2, 4, 6):
        first.add_validation(iteration, {"eval_default_pass1": 0.25})
    Journal(tmp_path, {}, done=4).add_validation(4, {"eval_default_pass1": 0.5})
    rows = follow_jsonl(tmp_path / VALIDATION_FILE)()
    assert [(row["iteration"], row["accuracy"]) for row in rows] == [(2, 0.25), (4, 0.5)]
