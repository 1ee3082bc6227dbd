"""The reward servers that the launcher starts."""

import json
from dataclasses import replace

import pytest

from mshep_rl.errors import RewardError
from mshep_rl.ppo import servers
from mshep_rl.scoring.client import RewardClient, health
from tests.unit.ppo.fakes import rewards_for
from tests.unit.scoring.server.fakes import ITEMS, LOW, serving


def test_the_agents_get_the_token_in_a_form_that_is_never_shown(monkeypatch, caplog):
    monkeypatch.delenv("MSHEP_TOKEN", raising=False)
    token = "open/sesame@:1%41"
    with serving(LOW, token=token) as url, caplog.at_level("INFO"):
        rewards = rewards_for(url)
        (with_token,) = servers._with_token([url], token)
        rewards = replace(rewards, rollout=replace(rewards.rollout, urls={"prm": (with_token,)}))
        assert RewardClient(with_token, "prm").score(ITEMS) == [[0.1]]
        assert health(with_token)["status"] == "ok"
        with pytest.raises(RewardError, match="401"):
            RewardClient(url, "prm").score(ITEMS)
    assert "sesame" not in f"{rewards} {rewards.rollout} {json.dumps(rewards.describe())} {caplog.text}"


def test_a_reward_model_on_the_cpu_gets_every_core(monkeypatch):
    monkeypatch.setattr(servers.os, "sched_getaffinity", lambda _: range(96))
    assert [servers.cpu_server_variables(given)["OMP_NUM_THREADS"] for given in (None, "4")] == ["96", "4"]
