"""Which reward models a run may use, and which checkpoints it may resume from."""

import pytest

from mshep_rl.errors import ConfigError
from mshep_rl.ppo.checks.rewards import check_resume, check_reward_models
from tests.unit.ppo.fakes import plan_of, rewards_for
from tests.unit.scoring.server.fakes import HIGH, LOW, save_implicit_prm, serving


def test_the_launcher_refuses_replicas_of_different_scorers():
    with serving(LOW) as first, serving(LOW) as second, serving(HIGH) as other:
        assert check_reward_models(rewards_for(f"{first},{second}")).rollout.urls == {"prm": (first, second)}
        with pytest.raises(ConfigError, match="serve different scorers"):
            check_reward_models(rewards_for(f"{first},{other}"))


def test_the_launcher_refuses_a_shaping_for_other_scores(lab_model, untrained_reward_models, tmp_path):
    implicit_prm = save_implicit_prm(lab_model, tmp_path / "implicit")
    ordinary = untrained_reward_models["prm"]
    for folder, fitting, other in ((implicit_prm, "implicit", "default"), (ordinary, "default", "implicit")):
        with serving(folder) as url:
            for prm in (folder, url):
                check_reward_models(rewards_for(prm, fitting))
                for shaping in (other, "monte-carlo"):
                    with pytest.raises(ConfigError, match=f"use the shaping config {fitting}"):
                        check_reward_models(rewards_for(prm, shaping))


def test_stand_ins_for_a_prm_give_no_log_ratios():
    for stand_in in ("lab:oracle", "monte_carlo"):
        with pytest.raises(ConfigError, match="not log-ratios"):
            check_reward_models(rewards_for(stand_in, "implicit"))


def test_a_function_may_return_any_kind_of_score():
    check_reward_models(rewards_for(LOW, "implicit"))


def saved_by(flags=""):
    return plan_of(flags).rewards.describe()


def resume(saved, flags=""):
    return check_resume(saved, saved_by(flags), "ckpt")


def test_a_checkpoint_of_the_same_values_is_resumed_wherever_they_came_from():
    assert resume(saved_by(), "--algo.kl.init_coef 0.04") is None


def test_a_model_of_another_name_is_warned_of():
    assert "trained with {'prm': 'URL'}" in resume(saved_by(), "--mshep.prm OTHER")


@pytest.mark.parametrize(
    ("flags", "change"), [("--algo.advantage.lambd 0.9", "lambda was 1.0"), ("--mshep.env gsm8k", "was answer_is")]
)
def test_a_checkpoint_of_other_rewards_is_refused(flags, change):
    with pytest.raises(ConfigError, match=change):
        resume(saved_by(), flags)


def test_a_checkpoint_with_no_rewards_of_ours_is_refused():
    with pytest.raises(ConfigError, match="not trained on --mshep rewards"):
        resume(None)


def test_a_checkpoint_of_the_first_release_has_the_pooled_baseline():
    flags = "--algo.advantage.estimator group_norm"
    earlier = saved_by(flags)
    del earlier["shaping"]["advantage.baseline"]
    assert resume(earlier, f"{flags} --mshep.shaping.advantage.baseline pooled") is None
    with pytest.raises(ConfigError, match="baseline was pooled"):
        resume(earlier, f"{flags} --mshep.shaping.advantage.baseline total")


def test_a_resumed_run_knows_a_served_model_by_its_digest_and_not_by_its_url():
    saved = saved_by() | {"served": {"prm": "first"}}
    assert check_resume(saved, saved | {"models": {"prm": "MOVED"}}, "ckpt") is None
    with pytest.raises(ConfigError, match="another PRM than is served now"):
        check_resume(saved, saved | {"served": {"prm": "second"}}, "ckpt")
