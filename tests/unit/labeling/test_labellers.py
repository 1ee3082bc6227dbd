"""Labels from other methods than Monte-Carlo rollouts."""

import pytest

import mshep_rl
from mshep_rl.data import write_jsonl
from mshep_rl.errors import ConfigError, UserCodeError
from tests import user_code
from tests.helpers import mshep

ROW = {
    "id": "q7",
    "problem": "Start 1 #1 wins 2 ?",
    "answer": 3,
    "steps": ["#1 1 +2 = 3\n", "#2\n", "The answer is: 3"],
}


@pytest.mark.parametrize(
    ("method", "labels"),
    [("outcome", [True] * 3), ("oracle", [True, False, False]), ("tests.user_code:short_steps", [False, True, False])],
)
def test_a_method_without_rollouts_loads_no_model(method, labels, tmp_path):
    write_jsonl(tmp_path / "in.jsonl", [ROW | {"hits": [9, 9, 9]}])
    line = f"label none {tmp_path}/in.jsonl method={method} --task lab"
    assert mshep(f"{line} --dry-run").exit_code == mshep(f"{line} --out {tmp_path}/out.jsonl").exit_code == 0
    (row,) = mshep_rl.read_solutions(tmp_path / "out.jsonl")
    assert (row.labels, row.correct, row.hits) == (labels, True, None)


def test_a_users_labeller_may_ask_the_completer_and_give_soft_labels(lab_model):
    (row,) = mshep_rl.label(lab_model, [ROW], "lab", method=user_code.by_one_completion)
    assert (row.soft_labels, row.labels) == ([1, 1, 1], [True] * 3)
    with pytest.raises(ConfigError, match="needs a model"):
        mshep_rl.label(None, [ROW], "lab", method=user_code.by_one_completion)


@pytest.mark.parametrize(("name", "cause"), [("crash", "oops"), ("forgets_to_return", "one finite number a step")])
def test_a_labeller_that_fails_is_named_with_the_row(name, cause):
    with pytest.raises(UserCodeError, match=f"{name} failed on a solution to problem q7 .*{cause}"):
        mshep_rl.label(None, [ROW], "lab", method=f"tests.user_code:{name}")
