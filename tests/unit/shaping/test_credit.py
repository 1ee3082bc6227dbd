"""Step credit with no critic, and from other sources than a PRM's own scores."""

import asyncio
import json
import math
from itertools import product
from types import SimpleNamespace

import pytest
import torch

import mshep_rl
from mshep_rl.data import write_jsonl
from mshep_rl.errors import ConfigError
from mshep_rl.pipeline.recipe import load_recipe
from mshep_rl.ppo import monte_carlo
from mshep_rl.scoring import implicit
from mshep_rl.shaping import Facts, baselines, load_shaping, pay, resolve
from tests.helpers import mshep

STEPS, OUTCOMES = [(0.4, -0.2), (0.1, 0.1, -0.5), (0.3,)], [1, 0, 1]


@pytest.mark.parametrize(
    ("estimator", "baseline", "outcome_weight", "expected"),
    [
        ("rloo", "total", 1, [[0.7, 0.3], [-1.55, -1.65, -1.75], [0.85]]),
        ("rloo", "by_step", 1, [[0.7, 1.0], [-1.55, -0.8, -0.5], [0.85]]),
        ("group_norm", "pooled", 0, [[0.4008, -0.7014], [-1.2024, -1.4028, -1.6032], [0.8016]]),
    ],
)
def test_mshep_shape_gives_a_records_advantages(estimator, baseline, outcome_weight, expected, tmp_path):
    rows = [
        {
            "id": "a",
            "problem": "p",
            "answer": "1",
            "steps": ["s"] * len(own),
            "step_scores": own,
            "correct": bool(right),
        }
        for own, right in zip(STEPS, OUTCOMES, strict=True)
    ]
    write_jsonl(tmp_path / "group.jsonl", rows)
    advantage = {"estimator": estimator, "baseline": baseline}
    config = {"step": {}, "terminal": {"outcome_weight": outcome_weight}, "advantage": advantage}
    (tmp_path / "shaping.yaml").write_text(json.dumps(config))
    for row, own in enumerate(expected, 1):
        printed = mshep(f"shape {tmp_path}/shaping.yaml {tmp_path}/group.jsonl --row {row} --json").stdout
        assert json.loads(printed)["advantages"] == pytest.approx(own, abs=1e-4)


def expected_gradient(estimator, baseline, second_step, chance=0.5, group=3):
    """A response has a step worth −0.4, whose last token decides by chance whether a second one follows.

    This is the gradient on that choice's logit.
    """
    gradient = 0.0
    for choices in product((False, True), repeat=group):
        steps = [[-0.4, second_step] if goes_on else [-0.4] for goes_on in choices]
        rewards = baselines.with_baseline(estimator, baseline, steps, [0.0] * group)
        weight = math.prod(chance if goes_on else 1 - chance for goes_on in choices)
        gradient += weight * baselines.returns(rewards[0])[0] * (choices[0] - chance)
    return gradient


@pytest.mark.parametrize(("second_step", "chance"), [(0, 0.5), (0.3, 0.5), (-0.2, 0.8)])
@pytest.mark.parametrize("baseline", ["total", "by_step"])
def test_by_enumeration_rloos_gradient_is_the_true_one(baseline, second_step, chance):
    true = second_step * chance * (1 - chance)
    assert expected_gradient("rloo", baseline, second_step, chance) == pytest.approx(true, abs=1e-12)


def test_by_enumeration_pooled_pays_for_a_step_that_is_worth_nothing():
    assert expected_gradient("group_norm", "pooled", second_step=0) > 0.1


@pytest.mark.parametrize("difference", [0, 1e-7, 1e-4])
def test_totals_that_are_almost_equal_give_no_huge_advantage(difference):
    rewards = baselines.with_baseline("group_norm", "total", [[-0.3, 0], [-0.3, difference]], [1, 1])
    assert max(abs(value) for row in rewards for value in baselines.returns(row)) <= 10 + 1e-6


def rewards_of(config, *group):
    payments = pay(load_shaping(config), [Facts(["s"] * len(own), False, True, own) for own in group])
    return [payment.steps for payment in payments]


def test_pav_gives_each_step_the_provers_advantage_alone():
    (rewards,) = rewards_of("pav", [0.9, 0.8, 0.2, 0.1])
    assert baselines.returns(rewards) == pytest.approx([0.0624, -0.0015, -0.4080, -0.2465], abs=1e-4)
    from_the_group = {"step": {"transforms": [{"type": "pav", "n": 1, "start": "group_mean"}]}}
    assert rewards_of(from_the_group, [0.9], [0.3], []) == [pytest.approx([0.3]), pytest.approx([-0.3]), []]


def test_refunded_rewards_add_up_to_0():
    assert rewards_of("clip-refund", [0.9, 0.3, 0.2, 0.1], [0.2]) == [pytest.approx([0, -0.4, -0.6, 1]), [0]]


def test_monte_carlo_scores_are_vineppos_advantages_and_a_shared_prefix_is_completed_once():
    """Token 1 is a right ending. Of 9 completions, 5 give it after the prompt, 7 after step 1, and 1 after step 2."""
    hits, asked = {(): 5, (10, 11): 7, (10, 11, 12): 1}, []

    async def generate(ids, sampling):
        prefix = tuple(ids[1:])
        assert sampling.max_tokens == 8 - len(prefix)
        asked.append(prefix)
        ending = [int(asked.count(prefix) <= hits[prefix])]
        return SimpleNamespace(outputs=[SimpleNamespace(token_ids=ending, finish_reason="stop")])

    async def score():
        scorer, engine = monte_carlo.MonteCarloScorer(), SimpleNamespace(generate=generate)
        return await asyncio.gather(*(scorer.score(own, engine, SimpleNamespace(), 9, 8) for own in responses))

    def grade(ids, cut_off):
        return float(ids[-1] == 1)

    responses = [
        monte_carlo.Response([99], [10, 11, 12, 0], [1, 2, 3], 0, grade),
        monte_carlo.Response([99], [10, 11, 1], [1, 2], 1, grade),
    ]
    assert asyncio.run(score()) == [pytest.approx([2 / 9, -6 / 9, -1 / 9]), pytest.approx([2 / 9, 2 / 9])]
    assert [own.completions for own in responses] == [len(asked), 0] == [27, 0]


@pytest.mark.parametrize(("right", "loss"), [(1, 0.3133), (0, 1.3133)])
def test_the_implicit_prms_loss(right, loss):
    scores, rows = 0.05 * torch.tensor([12.0, 8.0]), torch.tensor([0, 0])
    assert implicit.loss(scores, rows, torch.tensor([right] * 2)).item() == pytest.approx(loss, abs=1e-4)


def test_an_implicit_prm_learns_from_outcomes_which_step_is_to_blame(lab_model, tmp_path):
    """A solution is wrong if any of its steps ends in 8. Its last step never tells."""
    rows = [
        {"problem": f"Start {k}", "steps": [f"#1 {a}", f"#2 {b}", "The answer is: 1"], "correct": 8 not in (a, b)}
        for k in range(20)
        for a, b in ((7, 7), (7, 7), (7, 8), (8, 7))
    ]
    write_jsonl(tmp_path / "in.jsonl", rows)
    settings = 'lr=3e-3 steps=40 validation_share=0.2 encoding={"tag":"\\n","separator":""} --kind implicit --json'
    report = json.loads(mshep(f"train-rm {lab_model} {tmp_path}/in.jsonl {settings} --out {tmp_path}/prm").stdout)
    assert report["loss"][-1] < 0.6 and report["validation"]["auc"] == 1
    items = [("Start 50", row["steps"]) for row in rows[1:4]]
    right, second_is_bad, first_is_bad = mshep_rl.load_scorer(tmp_path / "prm").score(items)
    assert second_is_bad[0] == pytest.approx(right[0], abs=1e-5) and second_is_bad[1] < right[1] - 0.1
    assert first_is_bad[0] < right[0] - 0.1 and sum(first_is_bad) < 0 < sum(right)


@pytest.mark.parametrize(
    ("keys", "suitable"),
    [
        (["prm.encoding.readout=implicit"], "implicit"),
        (["ppo.shaping=implicit"], "default"),
        (["ppo.shaping=monte-carlo"], "default"),
        (["ppo.completions=4"], "monte-carlo"),
        (["ppo.shaping=implicit", "ppo.oracle=true"], "default"),
    ],
)
def test_a_recipe_whose_scorer_and_shaping_do_not_fit_is_refused(keys, suitable):
    with pytest.raises(ConfigError, match=f"use the shaping config {suitable}"):
        load_recipe("lab", keys)


def test_refund_without_a_discount_is_warned_of():
    assert "no step any credit" in resolve(load_shaping("clip-refund"), {}, {"advantage.lambda": 1}).warnings[0]
