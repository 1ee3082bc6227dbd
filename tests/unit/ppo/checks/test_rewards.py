"""Which checkpoints a run may resume from."""

import pytest

from mshep_rl.errors import ConfigError
from mshep_rl.ppo.checks.rewards import check_resume
from tests.unit.ppo.fakes import plan_of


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
