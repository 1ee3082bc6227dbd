"""The launcher's checks of real reward models, servers and critics."""

import shutil

import pytest
from huggingface_hub import constants

from mshep_rl.errors import ConfigError
from mshep_rl.ppo.checks.inputs import check_critic
from mshep_rl.ppo.servers import check_reach, warn_of_short_contexts
from mshep_rl.scoring.card import load_card
from mshep_rl.scoring.model import RewardModel
from tests.live.one_problem import PROBLEM, STEPS


def test_servers_given_by_openrlhfs_flag_are_sorted_by_their_kind(in_process, urls):
    flags = f"--reward.remote_url {urls['orm']}/get_reward,{urls['prm']},{urls['prm']}/"
    found = in_process.parse({"step": {}, "terminal": {"orm_weight": 1}}, flags, check_models=True).mshep.rollout.urls
    assert found == {"prm": (urls["prm"],) * 2, "orm": (urls["orm"],)}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--mshep.prm {orm}", "kind orm, where prm is needed"),
        ("--mshep.prm {folder}", "kind orm, where prm is needed"),
        ("--mshep.prm {prm} --mshep.env {task}", "step rule line, but the task's is paragraph"),
        ("--mshep.prm {prm},{prm}/elsewhere", "elsewhere is not the URL of a running"),
        ("--mshep.prm ./no/such/folder", "no such folder"),
        ("--reward.remote_url {orm}", "needs --mshep.prm"),
        ("--reward.remote_url {prm} --mshep.prm {prm}", "keep one"),
    ],
)
def test_a_wrong_reward_model_is_refused_before_training(in_process, urls, judges, tmp_path, flags, message):
    (tmp_path / "task.yaml").write_text("step_rule: paragraph")
    flags = flags.format(**urls, folder=judges["orm"], task=tmp_path / "task.yaml")
    with pytest.raises(ConfigError, match=message):
        in_process.parse("clip", flags, check_models=True)


def test_a_loopback_url_is_refused_only_on_several_nodes(in_process, urls):
    rewards = in_process.parse("clip", f"--mshep.prm {urls['prm']}", check_models=True).mshep
    check_reach(rewards, {"one"})
    with pytest.raises(ConfigError, match="other nodes cannot reach"):
        check_reach(rewards, {"one", "another"})


def test_a_short_context_is_warned_of(in_process, urls, caplog):
    rewards = in_process.parse("clip", f"--mshep.prm {urls['prm']}", check_models=True).mshep
    for max_len in (256, 2048):
        warn_of_short_contexts(rewards, max_len)
    (warning,) = caplog.messages
    assert "reads 512 tokens" in warning and "allows 2048" in warning


def test_a_reward_model_is_found_by_its_hub_name(judges, tmp_path, monkeypatch):
    repository, commit = tmp_path / "models--lab--prm", "0" * 40
    shutil.copytree(judges["prm"], repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert RewardModel("lab/prm").score([(PROBLEM, STEPS)]) == RewardModel(judges["prm"]).score([(PROBLEM, STEPS)])
    with pytest.raises(
        ConfigError, match=r"lab/other: no such folder or file, none of .*math-shepherd.*, and the hub gave no model"
    ):
        load_card("lab/other")


def test_a_critic_with_another_tokenizer_is_refused(judges, lab_model):
    flags = {"algo.advantage.estimator": "gae", "actor.model_name_or_path": lab_model}
    check_critic(flags | {"critic.model_name_or_path": judges["orm"]})
    with pytest.raises(ConfigError, match="would misread the policy's token ids"):
        check_critic(flags | {"critic.model_name_or_path": judges["prm"]})
