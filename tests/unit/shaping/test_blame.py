"""The default shaping: the answer decides a response's total, and the PRM only which steps are blamed."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mshep_rl
from mshep_rl.config import shipped
from mshep_rl.errors import ConfigError
from mshep_rl.lab.model import new_tokenizer
from mshep_rl.pipeline.recipe import load_recipe
from mshep_rl.shaping import Facts, load_shaping, pay, resolve, step_rewards
from mshep_rl.shaping.baselines import returns
from tests.helpers import mshep

STEPS = st.lists(st.tuples(st.floats(0, 1), st.integers(1, 200)), min_size=1, max_size=12)
"""A score and a number of tokens for each step."""


def paid(scores, lengths=None, correct=False, weight=2):
    ends = None if lengths is None else (np.cumsum(lengths) - 1).tolist()
    shaping = load_shaping("default").as_written()
    shaping["step"]["weight"] = weight
    return pay(load_shaping(shaping), [Facts(["s"] * len(scores), correct, True, scores, step_ends=ends)])[0]


def test_the_default_is_blame():
    assert load_shaping("default") == load_shaping("blame")


@pytest.mark.parametrize("name", sorted(path.stem for path in shipped("recipes").glob("*.yaml")))
def test_every_shipped_recipe_pays_by_blame(name):
    assert [transform.type for transform in load_recipe(name).ppo.shaping.step.transforms] == ["blame"]


def test_a_wrong_response_is_blamed_at_its_bad_step():
    payment = paid([0.9, 0.8, 0.1, 0.7, 0.9])
    assert payment.steps == pytest.approx([-0.2, 0.8, -0.8, 0, 0.2])
    assert returns(payment.steps) == pytest.approx([0, 0.2, -0.6, 0.2, 0.2])
    assert payment.credit == pytest.approx([0.16, 0.16, -0.64, 0.16, 0.16])


def test_a_right_response_earns_its_outcome_and_nothing_else():
    payment = paid([0.9, 0.1, 0.2], correct=True)
    assert (payment.steps, payment.credit, payment.total) == ([0, 0, 0], [0, 0, 0], 1)


def test_the_credit_blames_a_first_step_which_rewards_cannot():
    payment = paid([0.1, 0.9])
    assert (payment.steps, payment.credit) == ([0, 0], pytest.approx([-0.4, 0.4]))


def test_steps_are_weighed_by_their_tokens():
    assert paid([0.9, 0.1], lengths=[3, 1]).credit == pytest.approx([0.2, -0.6])


@pytest.mark.parametrize(("scores", "lengths"), [([], []), ([0.1], [4]), ([0.9, 0.1], [3, 0])])
def test_with_no_second_step_of_any_length_there_are_no_step_rewards(scores, lengths):
    assert paid(scores, lengths).steps == [0] * len(scores)


@given(steps=STEPS, weight=st.floats(0.1, 50))
def test_no_scores_or_lengths_change_the_total_or_the_mean_over_tokens(steps, weight):
    scores, lengths = zip(*steps, strict=True)
    payment = paid(scores, lengths, weight=weight)
    assert payment.total == pytest.approx(0, abs=1e-9)
    for values in (returns(payment.steps), payment.credit):
        assert np.average(values, weights=lengths) == pytest.approx(0, abs=1e-9)


@given(steps=STEPS, weight=st.floats(0.1, 50))
def test_no_step_of_a_wrong_response_returns_more_than_a_right_answer(steps, weight):
    payment = paid(*zip(*steps, strict=True), weight=weight)
    assert max(*returns(payment.steps), *payment.credit) <= 1 + 1e-9


def test_the_bound_scales_all_steps_alike():
    assert paid([0.9, 0, 0, 0], weight=6).credit == pytest.approx([1, -1 / 3, -1 / 3, -1 / 3])


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"terminal.outcome_weight": 0}, "needs terminal.outcome_weight"),
        ({"step.weight": -1}, "positive step.weight"),
        ({"step.transforms": [{"type": "blame"}, {"type": "clip"}]}, "must be the last"),
    ],
)
def test_a_config_in_which_blame_would_lose_its_meaning_is_refused(keys, cause):
    with pytest.raises(ConfigError, match=cause):
        resolve(load_shaping("blame"), overrides=keys)


def test_scores_alone_are_refused():
    with pytest.raises(ConfigError, match="whether the answer is right"):
        step_rewards(load_shaping("blame").step, [0.9, 0.1, 0.9])


@pytest.mark.parametrize("estimator", ["gae", "reinforce", "rloo", "dr_grpo", "group_norm", "flash_reinforce"])
def test_no_estimator_is_warned_of(estimator):
    assert resolve(load_shaping("default"), {"algo.advantage.estimator": estimator}).warnings == []


def test_token_rewards_pays_it_by_default_and_weighs_steps_by_their_tokens():
    tokenizer = new_tokenizer()
    ids = [*tokenizer.encode("#1\n#2 1 1\n#3", add_special_tokens=False), tokenizer.eos_token_id]
    wrong, right = mshep_rl.token_rewards(tokenizer, [ids] * 2, [[0.9, 0.2, 0.9]] * 2, correct=[False, True])
    assert returns(wrong.tolist()) == pytest.approx([0, 0, -0.2, -0.2, -0.2, -0.2, 0.4, 0.4], abs=1e-6)
    assert right.tolist() == [0] * 7 + [1]
    with pytest.raises(ConfigError, match="needs `correct`"):
        mshep_rl.token_rewards(tokenizer, [ids], [[0.9, 0.2, 0.9]])


def test_mshep_shape_weighs_a_sample_of_ppos_by_its_recorded_tokens(tmp_path):
    row = {"problem": "p", "steps": ["a", "b"], "correct": False, "step_scores": [0.9, 0.1]}
    (tmp_path / "samples.jsonl").write_text(json.dumps(row | {"step_ends": [2, 3], "step_rewards": [0, 0]}))
    shown = json.loads(mshep(f"shape default {tmp_path}/samples.jsonl --json").stdout)
    assert shown["step_credit"] == pytest.approx([0.2, -0.6])
