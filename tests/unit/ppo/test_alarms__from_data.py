from mshep_rl.ppo.journal import grading_warning


def test_rollouts_of_one_step_are_warned_of_only_where_steps_are_scored():
    row = {"mshep/other_form": 0, "mshep/accuracy": 1, "mshep/one_step": 0.75}
    assert grading_warning(row) is None
    assert "75%" in grading_warning(row | {"mshep/step_score": 1})
