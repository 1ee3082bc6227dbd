import pytest

from mshep_rl.records import Solution
from mshep_rl.training.preparation import guess_task


@pytest.mark.parametrize(
    ("steps", "rule"),
    [
        (["We get:\nx = 2\n", "So 2.\n", "#### 2"], "line"),
        (["a\n\n", "b\n\n", "c"], "line"),
        (["a\nb\n\n", "c"], "paragraph"),
        (["a\nb", "c"], "paragraph"),
        (["Step 1: a", "Step 2: b"], "marker"),
    ],
)
def test_with_no_task_a_reward_model_records_the_rule_that_gives_its_steps(steps, rule):
    assert guess_task([Solution(id="1", problem="p", answer="2", steps=steps)]).step_rule == rule
