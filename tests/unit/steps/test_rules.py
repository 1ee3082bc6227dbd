import gymnasium
import pytest

from mshep_rl import config, split_steps
from mshep_rl.errors import ConfigError
from mshep_rl.tasks import Task
from tests.helpers import mshep


@pytest.mark.parametrize(
    ("rule", "message"),
    [("lines", "unknown step rule 'lines'"), ("", "unknown"), ("(", "not a regular"), ("x*", "every")],
)
def test_a_wrong_rule_is_named(rule, message):
    with pytest.raises(ConfigError, match=message):
        split_steps("a", rule)
    with pytest.raises(ConfigError, match=f"step_rule: .*{message}"):
        config.validate(Task, {"step_rule": rule}, "task")


@pytest.mark.parametrize("rule", ["line max_steps=0", "line min_length=x", "line min_len=3", "lines max_steps=3"])
def test_a_bad_limit_is_refused(rule):
    with pytest.raises(ConfigError, match="step rule"):
        split_steps("a", rule)


@pytest.mark.parametrize("rule", ["reasoning", "line max_steps=9"])
def test_work_that_goes_step_by_step_refuses_a_rule_that_looks_ahead(rule, tmp_path):
    with pytest.raises(ConfigError, match=f"`{rule}` depend on the text that follows"):
        gymnasium.make("mshep_rl:MathSteps-v0", task={"step_rule": rule})
    (tmp_path / "task.yaml").write_text(f"step_rule: {rule}")
    assert f"`{rule}` depend on" in mshep(f"search m p lab:test --task {tmp_path}/task.yaml").stderr


def test_text_like_a_function_that_names_no_module_is_a_pattern():
    assert split_steps("a Step:one b", "Step:one") == ["a ", "Step:one b"]
