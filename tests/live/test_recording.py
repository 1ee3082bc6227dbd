"""The sample that PPO saves of a batch, on the seeded random batches of test_experience_maker.py."""

import random
from collections import Counter
from dataclasses import replace
from functools import partial
from statistics import fmean

import pytest
import torch

from mshep_rl.lab.model import new_tokenizer
from tests import naive
from tests.live.test_experience_maker import (
    CLIP,
    FLAGS,
    GROUP,
    agent_output,
    made,
    random_batch,
    random_response,
    with_model_outputs,
)

SHAPING = {
    "step": {"weight": 1.5, "transforms": []},
    "terminal": {"outcome_weight": 1.1, "orm_weight": 0.4, "no_answer": -0.6},
    "kl": {"coef": 0.3},
    "advantage": {"estimator": "gae"},
}


@pytest.fixture(scope="module")
def recording(in_process):
    from mshep_rl.ppo.openrlhf import recording

    return recording


@pytest.fixture(scope="module")
def sample_of(recording):
    """Returns the sample of a maker's batch, which has been dealt out to the ranks as in a run."""
    from mshep_rl.ppo.openrlhf.ranks import deal

    words = new_tokenizer()

    def draw(maker, tokenizer=words):
        deal(maker.loss_inputs.experiences, 2)
        return recording.draw_sample(maker.loss_inputs, 1, maker.args, tokenizer)

    return draw


def close(expected):
    return pytest.approx(expected, abs=2e-5)


def term(response, name):
    return response.terms.get(name, [0.0] * len(response.tokens))


def on_last(response, value):
    return [0.0] * (len(response.kl) - 1) + [value]


def test_each_term_is_on_its_token(in_process, sample_of):
    responses = random_batch(random.Random(0))
    maker, advantages, _ = made(in_process, "ours", in_process.parse(SHAPING, FLAGS), responses)
    shown = sample_of(maker).responses
    for response, saved, its_advantages in zip(responses, shown, advantages, strict=True):
        steps = [0.0] * len(response.kl)
        for end, score in zip(response.ends, response.scores, strict=True):
            steps[end] += 1.5 * score
        last = {"outcome": 1.1 * response.correct, "orm": 0.4 * response.orm, "length": response.penalty}
        last["no_answer"] = -0.6 * (not response.answered)
        last["baseline"] = min(max(sum(last.values()), CLIP[0]), CLIP[1]) - sum(last.values())
        due = {name: on_last(response, value) for name, value in last.items()}
        due |= {"step": steps, "kl": [-0.3 * kl for kl in response.kl]}
        assert {name: term(saved, name) for name in due} == {name: close(values) for name, values in due.items()}
        assert (saved.kl, saved.values) == (close(response.kl), close(response.values))
        assert (saved.step_ends, saved.step_scores) == (response.ends, response.scores)
        assert (saved.advantages, saved.mean_advantage) == (close(its_advantages), close(fmean(its_advantages)))
    groups = [responses[start : start + GROUP] for start in range(0, len(responses), GROUP)]
    rewards = [row for group in groups for row in naive.token_rewards(SHAPING, group, CLIP)]
    assert [saved.rewards for saved in shown] == list(map(close, rewards))
    assert {name for saved in shown for name in saved.terms} == due.keys()


@pytest.mark.parametrize("gamma", [1, 0.9])
def test_blames_credit_stands_apart_from_the_rewards(in_process, sample_of, gamma):
    advantage = {"estimator": "reinforce", "gamma": gamma, "whiten": "none"}
    config = SHAPING | {"step": {"weight": 2, "transforms": [{"type": "blame"}]}, "advantage": advantage}
    args = in_process.parse(config, f"{FLAGS} --reward.clip_range -9 9")
    shown = sample_of(made(in_process, "ours", args, random_batch(random.Random(0)))[0]).responses
    for saved in shown:
        returns = [sum(gamma**k * r for k, r in enumerate(saved.rewards[t:])) for t in range(saved.length)]
        assert saved.advantages == close([a + b for a, b in zip(returns, saved.credit, strict=True)])
        assert "baseline" not in saved.terms
    assert any(any(saved.credit) for saved in shown)
    assert any("step" in saved.terms for saved in shown) == (gamma == 1)


@pytest.mark.parametrize("estimator", ["group_norm", "rloo"])
def test_with_a_groups_baseline_the_terms_add_up_and_the_step_term_stays_its_own(in_process, sample_of, estimator):
    responses = random_batch(random.Random(0))
    args = in_process.parse(SHAPING | {"advantage": {"estimator": estimator}}, FLAGS)
    for response, saved in zip(
        responses, sample_of(made(in_process, "ours", args, responses)[0]).responses, strict=True
    ):
        assert list(map(sum, zip(*saved.terms.values(), strict=True))) == close(saved.rewards)
        assert sum(term(saved, "step")) == close(1.5 * sum(response.scores))
        assert any(saved.terms["baseline"])


def with_observations(response):
    """Puts two tokens of the environment's after each of the response's steps."""
    ids, ranges = [1] * response.prompt, []
    for position in range(len(response.kl)):
        ranges.append((len(ids), len(ids) + 1))
        ids += [4, 5, 6] if position in response.ends else [4]
    return agent_output(response) | {"observation_tokens": ids, "action_ranges": ranges}


def test_an_agents_observations_are_shown_with_no_numbers(in_process, sample_of):
    responses, args = random_batch(random.Random(0)), in_process.parse(SHAPING, FLAGS)
    args.reward.overlong_buffer_len = None  # OpenRLHF counts the observations towards a response's length.
    plain = sample_of(made(in_process, "ours", args, responses)[0]).responses
    maker, _ = in_process.make("ours", args, map(with_observations, responses), partial(with_model_outputs, responses))
    for alone, saved in zip(plain, sample_of(maker).responses, strict=True):
        assert saved.is_action == [token == 4 for token in saved.token_ids]
        assert saved.token_ids.count(5) == saved.token_ids.count(6) == len(set(alone.step_ends))
        assert all(saved.token_ids[end + 1] == 5 for end in saved.step_ends)
        for name in ("rewards", "advantages", "kl", "values"):
            numbers = getattr(saved, name)
            assert [number is not None for number in numbers] == saved.is_action
            assert [number for number in numbers if number is not None] == getattr(alone, name)


def test_the_environments_part_of_a_step_reward_is_a_term_of_its_own(in_process, sample_of):
    responses = random_batch(random.Random(0))
    maker, _, _ = made(in_process, "ours", in_process.parse(SHAPING, FLAGS), responses)
    rewards = [replace(each, turns=[0.25] * len(each.steps)) for each in maker.rewards]
    maker.loss_inputs = replace(maker.loss_inputs, rewards=rewards)
    for response, saved in zip(responses, sample_of(maker).responses, strict=True):
        assert term(saved, "turns") == [0.25 * response.ends.count(place) for place in range(saved.length)]
        assert sum(term(saved, "step")) == close(sum(1.5 * score - 0.25 for score in response.scores))


def test_a_kl_in_the_loss_is_shown_but_is_no_term(in_process, sample_of):
    def with_log_probs(batches):
        for batch in in_process.with_no_kl_or_value(batches):
            batch.action_log_probs = torch.full(batch.action_mask.shape, -1.0)
            batch.base_action_log_probs = batch.action_log_probs - 0.5
        return batches

    args = in_process.parse(SHAPING | {"kl": {"placement": "loss", "estimator": "k2"}}, FLAGS)
    maker, _ = in_process.make("ours", args, map(agent_output, random_batch(random.Random(0))), with_log_probs)
    for saved in sample_of(maker).responses:
        assert set(saved.kl) == {0.125} and "kl" not in saved.terms


@pytest.mark.parametrize("most_tokens", [0, 60, 10_000])
def test_a_large_batch_keeps_whole_groups_and_its_top_wrong_responses(
    in_process, recording, sample_of, monkeypatch, most_tokens
):
    monkeypatch.setattr(recording, "MOST_TOKENS", most_tokens)
    rng = random.Random(0)
    responses = [random_response(rng, str(index // GROUP)) for index in range(40 * GROUP)]
    maker, advantages, _ = made(in_process, "ours", in_process.parse(SHAPING, FLAGS), responses)
    sample = sample_of(maker)
    wrong = [index for index, response in enumerate(responses) if not response.correct]
    top = sorted(wrong, key=lambda index: -fmean(advantages[index]))[:4]
    kept = {saved.number - 1: saved for saved in sample.responses}
    assert [(kept[index].wrong_rank, len(kept[index].tokens)) for index in top] == [
        (rank, len(responses[index].kl)) for rank, index in enumerate(top, 1)
    ]
    assert list(Counter(saved.problem for saved in sample.responses).values()) == [GROUP] * 5
    tokens = sum(len(saved.tokens) for saved in sample.responses)
    assert tokens <= max(most_tokens, sum(kept[index].length for index in top))
    assert all(saved.tokens for saved in sample.responses) == (most_tokens == 10_000)
    assert (sample.batch_responses, sample.batch_wrong) == (len(responses), len(wrong))


def test_the_tokens_join_to_the_text_though_a_character_takes_several(in_process, sample_of, smollm2_tokenizer):
    text = "So 🙂 is 七.\n Done<|im_end|>"
    ids, responses = smollm2_tokenizer.encode(text), random_batch(random.Random(0))
    vars(responses[0]).update(prompt=1, ends=[], scores=[], kl=[0.0] * len(ids))
    outputs = [agent_output(responses[0]) | {"observation_tokens": [1, *ids]}, *map(agent_output, responses[1:])]
    maker, _ = in_process.make("ours", in_process.parse(SHAPING, FLAGS), outputs)
    saved = sample_of(maker, smollm2_tokenizer).responses[0]
    assert ("".join(saved.tokens), saved.token_ids) == (text, ids) and "" in saved.tokens
