"""The launcher's flags, through OpenRLHF's real parser."""

import pytest

from mshep_rl.errors import ConfigError
from mshep_rl.ppo.flags import read_flags
from mshep_rl.ppo.openrlhf import arguments
from tests.unit.ppo.fakes import OPENRLHF_FLAGS, plan_of, plan_with_shaping


def test_with_none_of_our_flags_the_plan_is_openrlhfs_own():
    words = f"{OPENRLHF_FLAGS} --logger.wandb.run_name r".split()
    plan = read_flags(words)
    assert plan.flags == vars(arguments.openrlhf_parser().parse_args(words))
    assert plan.rewards is None


@pytest.mark.parametrize(
    ("settings", "flags", "key", "value", "source"),
    [
        ("", "", "kl.coef", 0.04, "default"),
        ("", "", "step.weight", 1, "default"),
        ("step.weight=2", "", "step.weight", 2, "config"),
        ("", "--algo.kl.init_coef 0.01", "kl.coef", 0.01, "--algo.kl.init_coef"),  # OpenRLHF's own default.
        ("kl.coef=0", "", "kl.coef", 0, "config"),
        ("advantage.lambda=0.9", "--algo.advantage.lambd=0.9", "advantage.lambda", 0.9, "--algo.advantage.lambd"),
        ("", "", "kl.estimator", "k1", "default"),
        ("kl.placement=loss", "", "kl.estimator", "k3", "default"),
        ("", "--algo.kl.use_loss", "kl.estimator", "k3", "default"),
        ("", "--algo.kl.use_loss", "kl.placement", "loss", "--algo.kl.use_loss"),
        ("kl.estimator=k1", "--algo.kl.use_loss --algo.kl.unbiased_gradient", "kl.estimator", "k1", "config"),
        ("kl.placement=none kl.coef=0.04", "", "kl.coef", 0, "kl.placement is none"),
        ("", "", "advantage.whiten", "full", "default"),
        ("", "--algo.advantage.no_std_norm", "advantage.whiten", "center", "--algo.advantage.no_std_norm"),
        ("advantage.estimator=group_norm", "--algo.advantage.no_std_norm", "advantage.whiten", "none", "default"),
        ("advantage.estimator=group_norm advantage.gamma=0.9", "", "advantage.gamma", 1, "group_norm does not use it"),
    ],
)
def test_each_value_and_its_source(settings, flags, key, value, source):
    assert plan_with_shaping(settings, flags).rewards.describe()["shaping"][key] == {"value": value, "source": source}


def test_the_resolved_values_reach_openrlhf():
    flags = plan_with_shaping("kl.placement=loss kl.coef=0.1 advantage.estimator=reinforce advantage.gamma=0.9").flags
    names = ("kl.use_loss", "kl.init_coef", "kl.estimator", "advantage.estimator", "advantage.gamma")
    assert [flags[f"algo.{name}"] for name in names] == [True, 0.1, "k3", "reinforce", 0.9]
    assert [plan_with_shaping("kl.placement=none").flags[f"algo.{name}"] for name in names[:2]] == [False, 0]


@pytest.mark.parametrize(
    ("shaping", "arm", "models"),
    [("clip", "Step-PPO", {"prm": "URL"}), ("orm", "ORM-PPO", {"orm": "URL2"}), ("outcome", "Outcome-only PPO", {})],
)
def test_the_shaping_flag_alone_chooses_the_arm_and_its_models(shaping, arm, models):
    rewards = plan_of(f"--mshep.orm URL2 --mshep.shaping {shaping}").rewards
    assert (rewards.resolved.shaping.arm, rewards.models) == (arm, models)


def test_openrlhfs_flag_chooses_the_estimator_that_the_config_leaves_open():
    plan = plan_of("--mshep.shaping outcome --algo.advantage.estimator rloo")
    assert plan.flags["algo.advantage.estimator"] == "rloo"


def test_an_unknown_dtype_is_refused():
    with pytest.raises(ConfigError, match="one of float32"):
        plan_of("--mshep.cpu_dtype bf16")


def test_an_oracle_that_the_task_lacks_is_refused():
    with pytest.raises(ConfigError, match="a built-in task"):
        plan_of("--mshep.prm lab:oracle --mshep.env gsm8k")


def test_single_shaping_values_are_overridden_and_named_as_the_source():
    line = """--actor.model_name_or_path m --data.prompt_dataset d --data.label_key a --vllm.num_engines 1
        --mshep.env lab --mshep.prm p --mshep.shaping clip --mshep.shaping.terminal.no_answer -1
        --mshep.shaping.kl.coef=1e-3 --mshep.shaping.step.transforms.0.at 0.25"""
    plan = read_flags(line.split())
    table = plan.rewards.resolved.table()
    assert table["terminal.no_answer"] == {"value": -1, "source": "--mshep.shaping.terminal.no_answer"}
    assert (plan.flags["algo.kl.init_coef"], table["step.transforms"]["value"][0]["at"]) == (0.001, 0.25)
    assert table["step.weight"]["source"] == "config"
