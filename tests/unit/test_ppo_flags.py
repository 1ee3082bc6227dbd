"""The launcher's flags, through OpenRLHF's real parser."""

import pytest

from mshep_rl.errors import ConfigError
from mshep_rl.ppo import cluster, cpu, upstream
from mshep_rl.ppo.flags import read_flags
from mshep_rl.ppo.rollout import RolloutSettings
from mshep_rl.tasks import Task

STOCK = "--actor.model_name_or_path m --data.prompt_dataset d --data.label_key answer --vllm.num_engines 1"
OURS = f"{STOCK} --mshep.env lab --mshep.shaping clip --mshep.prm URL"


def read(line):
    return read_flags(line.split())


def test_with_none_of_our_flags_all_is_stock():
    plan = read(STOCK)
    assert plan.flags == vars(upstream.stock_parser().parse_args(STOCK.split()))
    assert plan.shaping is plan.rollout is None


def test_a_flag_beats_a_key_left_out_and_only_two_explicit_values_conflict(tmp_path):
    assert read(OURS).flags["algo.kl.init_coef"] == 0.04
    assert read(f"{OURS} --algo.kl.init_coef 0.01").flags["algo.kl.init_coef"] == 0.01  # OpenRLHF's own default.
    (tmp_path / "s.yaml").write_text("step: {}\nkl: {coef: 0}\nadvantage: {lambda: 0.9}")
    line = f"{OURS} --mshep.shaping {tmp_path}/s.yaml"
    flags = read(f"{line} --algo.advantage.lambd=0.9").flags
    assert (flags["algo.kl.init_coef"], flags["algo.advantage.lambd"]) == (0, 0.9)
    with pytest.raises(ConfigError, match=r"advantage\.lambda to 0\.9, but --algo\.advantage\.lambd is 1"):
        read(f"{line} --algo.advantage.lambd 1")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{OURS} --algo.advantage.estimator group_norm", "would ignore step rewards"),
        (f"{OURS} --actor.policy_loss_type gspo", "gspo"),
        (f"{OURS} --reward.stop_properly_penalty_coef 0", "only the terminal reward"),
        (f"{OURS} --reward.remote_url u", "remote_url would be ignored"),
        (f"{OURS} --train.agent_func_path a.py", "agent_func_path would be ignored"),
        (f"{OURS} --train.async_enable", "async_enable"),
        (f"{OURS} --rollout.batch_size 8", "no update would be made"),
        (f"{OURS} --mshep.shaping orm", "needs --mshep.orm"),
        (f"{OURS} --actor.adam.rl 1", "unrecognized arguments: --actor.adam.rl"),
        (f"{STOCK} --mshep.prm URL", "need both"),
        (OURS.replace("--data.label_key answer", ""), "label_key is required"),
    ],
)
def test_what_would_lose_a_reward_is_refused(line, message):
    with pytest.raises(ConfigError, match=message):
        read(line)


def test_any_estimator_is_allowed_without_step_rewards():
    plan = read(f"{OURS} --mshep.shaping outcome --algo.advantage.estimator rloo")
    assert (plan.flags["algo.advantage.estimator"], plan.rollout.prm) == ("rloo", None)


@pytest.mark.parametrize(
    ("extra", "needed"),
    [
        ("", {"actor": 8, "ref": 8, "critic": 8, "vllm": 1}),
        ("--train.colocate_actor_ref --algo.advantage.estimator reinforce", {"actor": 8, "vllm": 1}),
        ("--algo.kl.init_coef 0 --vllm.tensor_parallel_size 2", {"actor": 8, "critic": 8, "vllm": 2}),
        ("--train.colocate_all", {"actor": 8}),
    ],
)
def test_gpus_needed(extra, needed):
    assert cluster.gpus_needed(read(f"{OURS} {extra}").flags) == needed


@pytest.mark.parametrize("flag", ["--train.dynamic_batch_enable", "--ds.attn_implementation=flash_attention_2"])
def test_the_cpu_adapter_refuses_what_needs_a_gpu(flag):
    plan = read(f"{OURS} {flag}")
    with pytest.raises(ConfigError, match=flag.partition("=")[0]):
        cpu.adapt_flags(plan.flags, plan.explicit)


def test_another_version_of_openrlhf_is_refused(monkeypatch):
    monkeypatch.setattr(upstream.metadata, "version", lambda _: "0.12.0")
    with pytest.raises(ConfigError, match=r"0\.12\.0 is installed.*only on 0\.11\.2"):
        read(OURS)


def test_settings_survive_rays_expansion_of_the_environment(monkeypatch):
    from ray._private.utils import update_envs

    settings = RolloutSettings(task=Task(prompt="$HOME ${X} {problem}"), prm="u", orm=None)
    for name in settings.to_environment():
        monkeypatch.setenv(name, "")
    update_envs(settings.to_environment())
    assert RolloutSettings.from_environment() == settings
