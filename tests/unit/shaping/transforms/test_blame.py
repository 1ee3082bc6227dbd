"""The default shaping: the answer decides a response's total, and the PRM only which steps are blamed."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mshep_rl.config import shipped
from mshep_rl.errors import ConfigError
from mshep_rl.pipeline.recipe import load_recipe
from mshep_rl.shaping import Facts, load_shaping, pay, resolve
from mshep_rl.shaping.advantages import returns

STEPS = st.lists(st.tuples(st.floats(0, 1), st.integers(1, 200)), min_size=1, max_size=12)
"""A score and a number of tokens for each step."""


def blamed(scores, lengths=None, correct=False, weight=2):
    ends = None if lengths is None else (np.cumsum(lengths) - 1).tolist()
    shaping = load_shaping("default").as_written()
    shaping["step"]["weight"] = weight
    return pay(load_shaping(shaping), [Facts(["s"] * len(scores), correct, True, scores, step_ends=ends)])[0]


def test_the_default_is_blame():
    assert load_shaping("default") == load_shaping("blame")


@pytest.mark.parametrize("name", sorted(path.stem for path in shipped("recipes").glob("*.yaml")))
def test_every_shipped_recipe_uses_blame(name):
    assert [transform.type for transform in load_recipe(name).ppo.shaping.step.transforms] == ["blame"]


def test_a_wrong_response_is_blamed_at_its_bad_step():
    rewards = blamed([0.9, 0.8, 0.1, 0.7, 0.9])
    assert rewards.steps == pytest.approx([-0.2, 0.8, -0.8, 0, 0.2])
    assert returns(rewards.steps) == pytest.approx([0, 0.2, -0.6, 0.2, 0.2])
    assert rewards.credit == pytest.approx([0.16, 0.16, -0.64, 0.16, 0.16])


def test_a_right_response_earns_its_outcome_and_nothing_else():
    rewards = blamed([0.9, 0.1, 0.2], correct=True)
    assert (rewards.steps, rewards.credit, rewards.total) == ([0, 0, 0], [0, 0, 0], 1)


def test_the_credit_blames_a_first_step_which_rewards_cannot():
    rewards = blamed([0.1, 0.9])
    assert (rewards.steps, rewards.credit) == ([0, 0], pytest.approx([-0.4, 0.4]))


def test_steps_are_weighed_by_their_tokens():
    assert blamed([0.9, 0.1], lengths=[3, 1]).credit == pytest.approx([0.2, -0.6])


@pytest.mark.parametrize(("scores", "lengths"), [([], []), ([0.1], [4]), ([0.9, 0.1], [3, 0])])
def test_with_no_second_step_of_any_length_there_are_no_step_rewards(scores, lengths):
    assert blamed(scores, lengths).steps == [0] * len(scores)


@given(steps=STEPS, weight=st.floats(0.1, 50))
def test_no_scores_or_lengths_change_the_total_or_the_mean_over_tokens(steps, weight):
    scores, lengths = zip(*steps, strict=True)
    rewards = blamed(scores, lengths, weight=weight)
    assert rewards.total == pytest.approx(0, abs=1e-9)
    for values in (returns(rewards.steps), rewards.credit):
        assert np.average(values, weights=lengths) == pytest.approx(0, abs=1e-9)


@given(steps=STEPS, weight=st.floats(0.1, 50))
def test_no_step_of_a_wrong_response_returns_more_than_a_right_answer(steps, weight):
    rewards = blamed(*zip(*steps, strict=True), weight=weight)
    assert max(*returns(rewards.steps), *rewards.credit) <= 1 + 1e-9


def test_the_bound_scales_all_steps_alike():
    assert blamed([0.9, 0, 0, 0], weight=6).credit == pytest.approx([1, -1 / 3, -1 / 3, -1 / 3])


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


@pytest.mark.parametrize("estimator", ["gae", "reinforce", "rloo", "dr_grpo", "group_norm", "flash_reinforce"])
def test_no_estimator_is_warned_of(estimator):
    assert resolve(load_shaping("default"), {"algo.advantage.estimator": estimator}).warnings == []
