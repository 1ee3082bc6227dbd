"""The flags that the launcher refuses, and those that it warns of."""

import pytest

from mshep_rl.errors import ConfigError
from tests.unit.ppo.fakes import plan_of, plan_with_shaping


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
        ("", "--train.agent_func_path a.py", "there is no Python file a.py"),
        ("", "--reward.clip_range 1 -1", "from low to high"),
        ("", "--train.max_tokens_per_gpu 0", "max_tokens_per_gpu must be more than 0"),
        ("step.weight=0 terminal.outcome_weight=1", "--reward.stop_properly_penalty_coef 2", "at most 1"),
        ("", "--reward.overlong_buffer_len 512 --rollout.max_new_tokens 64", "overlong_buffer_len"),
        ("", "--algo.dynamic_filtering_enable --algo.dynamic_filtering_range 1 5", "would drop every group"),
        ("", "--data.max_images_per_prompt 1", "reads only text"),
        ("", "--ds.enable_sleep --ds.zero_stage 0", "enable_sleep needs ZeRO"),
        ("", "--mshep.reward_gpus -1", "0 or more"),
        ("step.weight=0", "", "gives no reward"),
        ("terminal.orm_weight=1", "", "needs --mshep.orm"),
        ("", "--actor.adam.rl 1", "unrecognized arguments: --actor.adam.rl"),
        ("", "--data.label_key=", "label_key is required"),
        ("", "--mshep.env=", "--mshep.env is required"),
    ],
)
def test_what_would_lose_a_reward_is_refused(settings, flags, message):
    with pytest.raises(ConfigError, match=message):
        plan_with_shaping(settings, flags)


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
            "z-scores clip's zeros",
        ),
        ('step.transforms=[{"type":"center"},{"type":"log"}]', "", "log follows"),
        ("terminal.no_answer=1", "", "rewards not answering"),
        ("", "--algo.kl.target 1", "only where it starts"),
        ("", "--rollout.batch_size 8", "each update has only those"),
    ],
)
def test_what_may_not_do_what_the_user_expects_is_warned_of(settings, flags, message):
    (warning,) = plan_with_shaping(settings, flags).warnings
    assert message in warning


def test_the_penalty_on_cut_off_responses_is_allowed_where_steps_leave_the_total_alone():
    plan = plan_of("--mshep.shaping default --reward.stop_properly_penalty_coef 0")
    assert plan.flags["reward.stop_properly_penalty_coef"] == 0
