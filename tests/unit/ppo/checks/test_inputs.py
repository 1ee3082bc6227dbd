"""Which reward models a run may use."""

import pytest

from mshep_rl.errors import ConfigError
from mshep_rl.ppo.checks.inputs import check_reward_models
from tests.unit.ppo.fakes import rewards_for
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
