import json

import pytest

from mshep_rl.experiments.comparison import AblationResults, compare, rollouts_to_reach
from tests.unit.experiments.fakes import ppo_against_orm_ppo, trained_run


def test_a_failed_seed_is_recorded_and_has_no_results():
    step = ppo_against_orm_ppo().arms["step"]
    assert step.failed == {"1": "it broke"}
    assert (step.greedy, step.reward_model.best_of_n) == ([0.3, None, 0.92], [0.9, None, 0.9])


def test_an_interval_is_students_and_a_difference_is_paired_by_seed():
    step, orm = ppo_against_orm_ppo().arms.values()
    assert orm.interval == pytest.approx((0.5 - 4.3027 * 0.3 / 3**0.5, 0.5 + 4.3027 * 0.3 / 3**0.5), abs=1e-4)
    assert step.difference.interval == pytest.approx((0.11 - 0.12706, 0.11 + 0.12706), abs=1e-4)


def test_one_lucky_batch_does_not_reach_the_target():
    assert rollouts_to_reach(0.8, [0.1, 0.9, 0.5, 0.8, 0.8, 0.9, 0.1], rollouts=70) == 60
    assert rollouts_to_reach(0.8, [0.1, 0.9, 0.5], rollouts=30) is None


@pytest.mark.parametrize(
    ("policy", "sampled_tokens", "total"),
    [("step_ppo", 400, 1130), ("orm_ppo", 400, 1400), ("outcome_ppo", 400, 1000), ("step_ppo", None, None)],
)
def test_an_arms_tokens_include_only_the_work_behind_its_own_reward_model(policy, sampled_tokens, total):
    ppo = {"iterations": 1, "rollouts": 8, "accuracies": [0.5], "steps_paid": 1, "grader_timeouts": 0, "command": ""}
    run = trained_run(
        policy,
        0.5,
        sampling={"problems": 8, "sampled": 8, "distinct": 8, "accuracy": 0.5, "generated_tokens": sampled_tokens},
        labeling={"problems": 2, "solutions": 2, "steps": 4, "generated_tokens": 30},
        ppo=ppo | {"weight_change": None, "generated_tokens": 1000},
    )
    assert compare(["arm"], [0], {("arm", 0): run}, None, 0.8).generated_tokens == {"arm": [total]}


def test_saved_results_read_back_as_they_were(tmp_path):
    results = ppo_against_orm_ppo()
    (tmp_path / "results.json").write_text(json.dumps(results.as_json()))
    assert AblationResults.read(tmp_path).as_json() == results.as_json()
