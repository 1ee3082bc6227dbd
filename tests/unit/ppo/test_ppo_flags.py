"""The launcher's flags, through OpenRLHF's real parser."""

from functools import partial

import pytest

from mshep_rl import config
from mshep_rl.errors import ConfigError
from mshep_rl.ppo.checks import flags as refusals
from mshep_rl.ppo.checks import launch as checks
from mshep_rl.ppo.checks import placement
from mshep_rl.ppo.flags import read_flags
from mshep_rl.ppo.openrlhf import cpu, upstream
from mshep_rl.shaping import Shaping

STOCK = "--actor.model_name_or_path m --data.prompt_dataset d --data.label_key answer --vllm.num_engines 1"
OURS = f"{STOCK} --mshep.env lab --mshep.shaping clip --mshep.prm URL"


def read(line):
    return read_flags(line.split())


def read_with(settings, flags=""):
    """A config of step rewards and `settings`."""
    tree = config.override({"step": {}}, *settings.split())
    return read_flags(f"{OURS} {flags}".split(), find_shaping=partial(config.validate, Shaping, tree))


def test_with_none_of_our_flags_all_is_stock():
    line = f"{STOCK} --logger.wandb.run_name r"
    assert (read(line).flags, read(line).rewards) == (vars(upstream.stock_parser().parse_args(line.split())), None)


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
    assert read_with(settings, flags).rewards.describe()["shaping"][key] == {"value": value, "source": source}


def test_the_resolved_values_reach_openrlhf():
    flags = read_with("kl.placement=loss kl.coef=0.1 advantage.estimator=reinforce advantage.gamma=0.9").flags
    names = ("kl.use_loss", "kl.init_coef", "kl.estimator", "advantage.estimator", "advantage.gamma")
    assert [flags[f"algo.{name}"] for name in names] == [True, 0.1, "k3", "reinforce", 0.9]
    assert [read_with("kl.placement=none").flags[f"algo.{name}"] for name in names[:2]] == [False, 0]


@pytest.mark.parametrize(
    ("settings", "flags", "message"),
    [
        (
            "advantage.lambda=0.9",
            "--algo.advantage.lambd 1",
            "advantage.lambda to 0.9, but --algo.advantage.lambd is 1",
        ),
        ("kl.placement=reward", "--algo.kl.use_loss", "to reward, but --algo.kl.use_loss means loss"),
        ("kl.placement=none", "--algo.kl.init_coef 0.01", "to none, but --algo.kl.init_coef is 0.01"),
        ("advantage.whiten=full", "--algo.advantage.no_std_norm", "to full, but --algo.advantage.no_std_norm"),
        ("kl.placement=loss kl.estimator=k1", "", "no expected gradient"),
        ('step.transforms=[{"type":"clip","at":"group_mean"}]', "", "needs a group"),
        ("", "--algo.advantage.estimator flash_reinforce", "flash_reinforce would ignore step rewards: use blame"),
        ("advantage.baseline=pooled", "--algo.advantage.estimator rloo", "needs group_norm"),
        ('step.transforms=[{"type":"clip"}]', "--mshep.prm monte_carlo", "use the shaping config monte-carlo"),
        ("", "--actor.policy_loss_type gspo", "gspo"),
        ("", "--reward.stop_properly_penalty_coef 0", "only the terminal reward"),
        ("step.weight=0 terminal.no_answer=-1", "--reward.stop_properly_penalty_coef 0", "erase a negative no_answer"),
        ("", "--reward.remote_url reward.py", "reward.py would be ignored"),
        ("", "--reward.remote_url reward", "reward would be ignored"),
        ("", "--reward.model_name_or_path rm", "model_name_or_path would be ignored"),
        ("", "--train.agent_func_path a.py", "agent_func_path would be ignored"),
        ("", "--reward.clip_range 1 -1", "from low to high"),
        ("", "--train.max_tokens_per_gpu 0", "max_tokens_per_gpu must be more than 0"),
        ("step.weight=0 terminal.outcome_weight=1", "--reward.stop_properly_penalty_coef 2", "at most 1"),
        ("", "--reward.overlong_buffer_len 512 --rollout.max_new_tokens 64", "overlong_buffer_len"),
        ("", "--algo.dynamic_filtering_enable --algo.dynamic_filtering_range 1 5", "would drop every group"),
        ("", "--data.max_images_per_prompt 1", "reads only text"),
        ("", "--mshep.reward_gpus -1", "0 or more"),
        ("step.weight=0", "", "pays nothing"),
        ("terminal.orm_weight=1", "", "needs --mshep.orm"),
        ("", "--actor.adam.rl 1", "unrecognized arguments: --actor.adam.rl"),
        ("", "--data.label_key=", "label_key is required"),
        ("", "--mshep.env=", "--mshep.env is required"),
    ],
)
def test_what_would_lose_a_reward_is_refused(settings, flags, message):
    with pytest.raises(ConfigError, match=message):
        read_with(settings, flags)


@pytest.mark.parametrize(
    ("settings", "flags", "message"),
    [
        ("terminal.outcome_weight=20", "", "cuts terminal rewards, which run from 0 to 20"),
        ("", "--reward.normalize_enable", "does not touch"),
        ("", "--reward.stop_properly_penalty_coef -0.5", "leaves its step rewards"),
        ("", "--critic.model_name_or_path other", "no fresh value head"),
        ("", "--mshep.orm URL", "--mshep.orm is not used"),
        ("advantage.estimator=reinforce", "--algo.advantage.lambd 0.9", "lambda 0.9 has no effect"),
        (
            "advantage.estimator=group_norm advantage.baseline=pooled step.weight=0.1",
            "",
            "only the sign of step.weight",
        ),
        (
            'advantage.estimator=group_norm advantage.baseline=pooled step.transforms=[{"type":"clip"}]',
            "",
            "extra steps pay again",
        ),
        ('step.transforms=[{"type":"center"},{"type":"log"}]', "", "log follows"),
        ("terminal.no_answer=1", "", "pays for not answering"),
        ("", "--algo.kl.target 1", "only where it starts"),
        ("", "--rollout.batch_size 8", "each update has only those"),
    ],
)
def test_what_may_surprise_is_warned_of(settings, flags, message):
    (warning,) = read_with(settings, flags).warnings
    assert message in warning


def test_the_shaping_flag_alone_chooses_the_arm_and_its_models():
    plans = [read(f"{OURS} --mshep.orm URL2 --mshep.shaping {name}") for name in ("clip", "orm", "outcome")]
    assert [plan.rewards.models for plan in plans] == [{"prm": "URL"}, {"orm": "URL2"}, {}]
    assert [plan.rewards.resolved.shaping.arm for plan in plans] == ["Step-PPO", "ORM-PPO", "Outcome-only PPO"]
    assert (
        read(f"{OURS} --mshep.shaping outcome --algo.advantage.estimator rloo").flags["algo.advantage.estimator"]
        == "rloo"
    )


@pytest.mark.parametrize(
    ("extra", "needed"),
    [
        ("", {"actor": 8, "ref": 8, "critic": 8, "vllm": 1}),
        ("--train.colocate_actor_ref --algo.advantage.estimator reinforce", {"actor": 8, "vllm": 1}),
        ("--algo.kl.init_coef 0 --vllm.tensor_parallel_size 2", {"actor": 8, "critic": 8, "vllm": 2}),
        ("--train.colocate_all", {"actor": 8}),
        ("--train.colocate_all --train.async_enable", {"actor": 8, "vllm": 1}),
    ],
)
def test_gpus_needed(extra, needed):
    assert placement.gpus_needed(read(f"{OURS} {extra}").flags) == needed


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([{"GPU": 8, "CPU": 64}], r"8 \(actor\) \+ 1 \(--mshep.reward_gpus\) = 9 GPUs, and it has 8 free. Give"),
        ([{"GPU": 4.8, "CPU": 64}] * 2, "has 8 free"),
        ([{"CPU": 64}, {"GPU": 9, "CPU": 4}], r"64 \+ 4 CPUs free"),
        ([{"GPU": 9, "CPU": 8}], "8 CPUs free"),
    ],
)
def test_a_placement_that_cannot_fit_is_refused_with_the_sum(nodes, message):
    needed = placement.gpus_needed(read(f"{OURS} --train.colocate_all").flags, reward_gpus=1)
    placement.check_fit(needed, [{"GPU": 9, "CPU": 9}], "it")
    with pytest.raises(ConfigError, match=message):
        placement.check_fit(needed, nodes, "it")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--ref.num_gpus_per_node 4", "the actor and ref need equal"),
        ("--vllm.num_engines 4", "actor's 8 GPUs, not on 4"),
        ("--critic.num_nodes 2", "a critic of 16 GPUs"),
        ("--train.colocate_critic_reward --reward.num_nodes 2", "colocate_critic_reward needs equal"),
    ],
)
def test_models_that_cannot_share_gpus_are_refused(flags, message):
    line = f"{OURS} --train.colocate_all --vllm.num_engines 8"
    placement.check_colocation(read(line).flags)
    with pytest.raises(ConfigError, match=message):
        placement.check_colocation(read(f"{line} {flags}").flags)


def test_only_a_checkpoint_of_the_same_rewards_is_resumed():
    def resume(saved, flags=""):
        return refusals.check_resume(saved, read(f"{OURS} {flags}").rewards.describe(), "ckpt")

    saved = read(OURS).rewards.describe()
    assert resume(saved, "--mshep.shaping clip --algo.kl.init_coef 0.04") is None
    assert "trained with {'prm': 'URL'}" in resume(saved, "--mshep.prm OTHER")
    for flags, change in (("--algo.advantage.lambd 0.9", "lambda was 1.0"), ("--mshep.env gsm8k", "was answer_is")):
        with pytest.raises(ConfigError, match=change):
            resume(saved, flags)
    earlier = read(f"{OURS} --algo.advantage.estimator group_norm").rewards.describe()
    del earlier["shaping"]["advantage.baseline"]  # As the first release saved it.
    assert resume(earlier, "--algo.advantage.estimator group_norm --mshep.shaping.advantage.baseline pooled") is None
    with pytest.raises(ConfigError, match="baseline was pooled"):
        resume(earlier, "--algo.advantage.estimator group_norm --mshep.shaping.advantage.baseline total")
    with pytest.raises(ConfigError, match="not trained on --mshep rewards"):
        resume(None)


def test_a_resumed_run_knows_a_served_model_by_its_digest_and_not_by_its_url():
    saved = read(OURS).rewards.describe() | {"served": {"prm": "first"}}
    assert refusals.check_resume(saved, saved | {"models": {"prm": "MOVED"}}, "ckpt") is None
    with pytest.raises(ConfigError, match="another PRM than is served now"):
        refusals.check_resume(saved, saved | {"served": {"prm": "second"}}, "ckpt")


@pytest.mark.parametrize("flag", ["--ds.packing_samples", "--ds.attn_implementation=flash_attention_2"])
def test_the_cpu_adapter_refuses_what_needs_a_gpu(flag):
    plan = read(f"{OURS} {flag}")
    with pytest.raises(ConfigError, match=flag.partition("=")[0]):
        cpu.adapt_flags(plan.flags, plan.explicit)


def test_another_version_of_openrlhf_is_refused(monkeypatch):
    monkeypatch.setattr(upstream.metadata, "version", lambda _: "0.12.0")
    with pytest.raises(ConfigError, match=r"0\.12\.0 is installed.*only on 0\.11\.2"):
        read(OURS)


@pytest.mark.parametrize(
    ("flags", "dtype"), [("", "fp32"), ("--ds.param_dtype bf16", "fp32"), ("--mshep.cpu_dtype bfloat16", "bf16")]
)
def test_the_adapter_trains_and_generates_in_bfloat16_only_by_our_flag(flags, dtype):
    args, options = checks.prepare(read(f"{OURS} {flags}"), gpu=False)
    assert args.ds.param_dtype == dtype
    assert bool(options["variables"][cpu.stand_ins.BFLOAT16_VARIABLE]) == (dtype == "bf16")


@pytest.mark.parametrize(
    ("flags", "threads"),
    [
        ("--algo.advantage.estimator reinforce --algo.kl.init_coef 0", "8"),
        ("--algo.kl.init_coef 0", "4"),  # The critic trains beside the actor.
        ("--algo.advantage.estimator reinforce", "4"),  # The reference model reads beside it.
        ("--algo.advantage.estimator reinforce --algo.kl.init_coef 0 --actor.num_gpus_per_node 2", "4"),
        ("--train.async_enable", "2"),
    ],
)
def test_the_adapter_shares_the_cores_unless_the_user_has(flags, threads, monkeypatch):
    monkeypatch.setattr(cpu.os, "sched_getaffinity", lambda _: range(8))
    monkeypatch.setenv("RAY_ADDRESS", "local")
    assert "OMP_NUM_THREADS" not in checks.prepare(read(f"{OURS} {flags}"), gpu=False)[1]["variables"]
    monkeypatch.delenv("OMP_NUM_THREADS")
    assert checks.prepare(read(f"{OURS} {flags}"), gpu=False)[1]["variables"]["OMP_NUM_THREADS"] == threads


@pytest.mark.parametrize(
    ("flags", "message"),
    [("--mshep.cpu_dtype bf16", "one of float32"), ("--mshep.prm lab:oracle --mshep.env gsm8k", "a built-in task")],
)
def test_an_unknown_dtype_and_an_oracle_that_the_task_lacks_are_refused(flags, message):
    with pytest.raises(ConfigError, match=message):
        read(f"{OURS} {flags}")
