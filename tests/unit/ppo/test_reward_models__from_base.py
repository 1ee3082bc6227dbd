import json
from dataclasses import replace

import pytest

from mshep_rl.errors import ConfigError, RewardError
from mshep_rl.ppo.checks.rewards import check_reward_models
from mshep_rl.ppo.cluster import _with_token
from mshep_rl.scoring.client import RewardClient, health
from tests.unit.scoring.server.fakes import HIGH, ITEMS, LOW, rewards_for, save_implicit_prm, serving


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
    for stand_in in ("lab:oracle", "monte_carlo"):
        with pytest.raises(ConfigError, match="not log-ratios"):
            check_reward_models(rewards_for(stand_in, "implicit"))
    check_reward_models(rewards_for(LOW, "implicit"))  # A function may return anything.


def test_the_agents_get_the_token_in_a_form_that_is_never_shown(monkeypatch, caplog):
    monkeypatch.delenv("MSHEP_TOKEN", raising=False)
    token = "open/sesame@:1%41"
    with serving(LOW, token=token) as url, caplog.at_level("INFO"):
        rewards = rewards_for(url)
        (with_token,) = _with_token([url], token)
        rewards = replace(rewards, rollout=replace(rewards.rollout, urls={"prm": (with_token,)}))
        assert RewardClient(with_token, "prm").score(ITEMS) == [[0.1]]
        assert health(with_token)["status"] == "ok"
        with pytest.raises(RewardError, match="401"):
            RewardClient(url, "prm").score(ITEMS)
    assert "sesame" not in f"{rewards} {rewards.rollout} {json.dumps(rewards.describe())} {caplog.text}"
