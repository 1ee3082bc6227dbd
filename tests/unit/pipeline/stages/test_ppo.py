"""The launcher's command line, as the PPO stage makes it from a recipe."""

import pytest

from mshep_rl.errors import ConfigError
from mshep_rl.pipeline.recipe import load_recipe
from mshep_rl.pipeline.stage import Job
from mshep_rl.runtime import machine
from tests.helpers import stage_of
from tests.unit.pipeline.fakes import check_ppo, ppo_commands


def test_ppo_may_reach_the_hub_for_a_reward_model_that_the_launcher_must_load(lab_model, tmp_path, monkeypatch):
    stage = stage_of(load_recipe("mistral-7b-released-prm", [f"model={lab_model}", "sft=null"]), "ppo")
    assert stage.reads_only_local_files(Job(tmp_path, tmp_path))
    monkeypatch.setattr(machine, "has_gpu", lambda: True)
    assert not stage.reads_only_local_files(Job(tmp_path, tmp_path))


def test_a_flag_that_gpu_flags_would_hide_is_refused(monkeypatch):
    monkeypatch.setattr(machine, "has_gpu", lambda: True)
    with pytest.raises(ConfigError, match=r"would hide ppo\.flags\.vllm\.num_engines"):
        check_ppo(load_recipe("mistral-7b-gsm8k", ["ppo.flags.vllm.num_engines=2"]))


def test_ppo_on_the_oracle_serves_no_model_and_has_its_own_name():
    recipe = load_recipe("smollm2-counting", ["ppo.oracle=true"])
    assert recipe.policy == "oracle_ppo" and check_ppo(recipe).rewards.rollout.functions
    assert not any(" serve " in line for line in ppo_commands(recipe))
