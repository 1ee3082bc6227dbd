"""Our experience maker on seeded random batches, against a naive reference and against OpenRLHF's own."""

import random
from functools import partial
from types import SimpleNamespace

import pytest
import torch

from mshep_rl.errors import RewardError
from mshep_rl.ppo.metrics import batch_metrics
from mshep_rl.ppo.rollout import Rollout
from mshep_rl.shaping import Facts
from tests import naive

GROUP, LONGEST, BUFFER, CLIP = 3, 14, 6, (-0.9, 1.2)
FLAGS = f"""--rollout.n_samples_per_prompt {GROUP} --rollout.micro_batch_size 5 --rollout.max_new_tokens {LONGEST}
    --reward.overlong_buffer_len {BUFFER} --reward.clip_range {CLIP[0]} {CLIP[1]}"""
TRANSFORMS = [
    *({"type": name} for name in ("center", "log", "threshold", "clip", "delta", "progress", "min_form", "mean")),
    {"type": "refund"},
    *({"type": "pool", "by": by} for by in ("min", "last", "product")),
    {"type": "clip", "at": "group_mean"},
    {"type": "progress", "start": 0.3},
    {"type": "min_form", "temperature": 0.7},
]


def random_response(rng, problem):
    length = rng.randint(1, LONGEST)
    # No steps at all, or several that end in one token, come up too.
    ends = sorted(rng.choices(range(length), k=rng.randrange(4))) + [length - 1] if rng.random() < 0.9 else []  # noqa: RUF005
    answered = rng.random() < 0.7
    return SimpleNamespace(
        problem=problem,
        prompt=rng.randint(1, 6),
        ends=ends,
        scores=[rng.random() for _ in ends],
        answered=answered,
        correct=answered and rng.random() < 0.5,
        orm=rng.random(),
        penalty=-max(length - (LONGEST - BUFFER), 0) / BUFFER,
        kl=[rng.gauss(0, 1) for _ in range(length)],
        values=[rng.gauss(0, 1) for _ in range(length)],
    )


def random_batch(rng):
    return [random_response(rng, str(index // GROUP)) for index in range(4 * GROUP)]


def agent_output(response):
    facts = Facts(
        steps=["s"] * len(response.ends),
        step_ends=response.ends,
        correct=response.correct,
        answered=response.answered,
        step_scores=response.scores,
        orm_score=response.orm,
    )
    total = response.prompt + len(response.kl)
    return {
        "prompt": "",
        "label": Rollout(problem=response.problem, answer="7", facts=facts),
        "observation_tokens": [1] * total,
        "action_ranges": [(response.prompt, total)],
        "rollout_log_probs": None,
        "reward": float(response.correct),
    }


def with_model_outputs(responses, batches):
    """Fills in KL and values, with junk at the prompts and the padding, and reverses the micro-batches."""
    for batch in batches:
        for name in ("kl", "values"):
            tensor = torch.full(batch.action_mask.shape, 99.0)
            for row, index in enumerate(batch.index):
                tensor[row, batch.action_mask[row].bool()] = torch.tensor(getattr(responses[index], name))
            setattr(batch, name, tensor)
    return batches[::-1]


def made(in_process, kind, args, responses):
    """Returns the maker, and each response's advantages and returns, in the responses' order."""
    maker, batches = in_process.make(kind, args, map(agent_output, responses), partial(with_model_outputs, responses))
    rows = {
        index: [tensor[row, batch.action_mask[row].bool()].tolist() for tensor in (batch.advantages, batch.returns)]
        for batch in batches
        for row, index in enumerate(batch.index)
    }
    return maker, *zip(*(rows[index] for index in range(len(responses))), strict=True)


def assert_close(rows, expected):
    assert list(rows) == [pytest.approx(row, abs=2e-4, rel=1e-4) for row in expected]


@pytest.mark.parametrize("whiten", ["full", "center", "none"])
@pytest.mark.parametrize("clock", ["token", "step"])
@pytest.mark.parametrize("estimator", ["gae", "reinforce", "group_norm"])
def test_advantages_and_returns_equal_the_naive_reference(in_process, estimator, clock, whiten):
    rng = random.Random(estimator + clock + whiten)
    for first in rng.sample(TRANSFORMS, 7):
        gamma, lambda_ = (1, 1) if estimator == "group_norm" else (rng.choice([1, 0.9, 0]), rng.choice([1, 0.7, 0]))
        config = {
            "step": {"weight": rng.uniform(-2, 2), "transforms": [first, *rng.sample(TRANSFORMS, rng.randrange(2))]},
            "terminal": {"outcome_weight": 1.1, "orm_weight": 0.4, "no_answer": -0.6},
            "kl": {"coef": 0.3},
            "advantage": {"estimator": estimator, "gamma": gamma, "lambda": lambda_, "clock": clock, "whiten": whiten},
        }
        if estimator == "group_norm":
            config["advantage"]["baseline"] = "pooled"
        responses = random_batch(rng)
        groups = [responses[start : start + GROUP] for start in range(0, len(responses), GROUP)]
        rewards = [row for group in groups for row in naive.token_rewards(config, group, CLIP)]
        due = list(map(partial(naive.advantages_and_returns, config), responses, rewards))
        _, advantages, returns = made(in_process, "ours", in_process.parse(config, FLAGS), responses)
        assert_close(returns, [row for _, row in due])
        assert_close(advantages, naive.whiten([row for row, _ in due], whiten))


@pytest.mark.parametrize("extra", ["", "--algo.advantage.gamma 0.9 --algo.advantage.lambd 0.8"])
@pytest.mark.parametrize("weight", [2, 9])
@pytest.mark.parametrize(
    "estimator", ["gae", "reinforce", "group_norm", "rloo", "reinforce_baseline", "dr_grpo", "flash_reinforce"]
)
def test_blame_adds_its_credit_to_the_outcomes_advantage_under_every_estimator(in_process, estimator, weight, extra):
    responses, flags = random_batch(random.Random(estimator)), f"{FLAGS} --algo.advantage.estimator {estimator} {extra}"
    for response in responses[:GROUP]:  # A group whose totals are all equal must be blamed too.
        response.correct = False
    outcome = {"terminal": {"outcome_weight": 1}, "advantage": {"whiten": "none"}}
    blame = outcome | {"step": {"weight": weight, "transforms": [{"type": "blame"}]}}
    plain, blamed = (made(in_process, "ours", in_process.parse(own, flags), responses)[1] for own in (outcome, blame))
    gained = [[after - before for before, after in zip(*rows, strict=True)] for rows in zip(plain, blamed, strict=True)]
    assert_close(gained, [naive.blame(response, weight, 1) for response in responses])
    assert min(map(min, gained)) < -0.1


def test_blame_adds_its_credit_to_a_users_estimator_which_sums_the_rewards(in_process):
    outcome = {"terminal": {"outcome_weight": 1}, "advantage": {"estimator": "tests.user_code:group_baseline"}}
    blame, responses = (
        outcome | {"step": {"weight": 2, "transforms": [{"type": "blame"}]}},
        random_batch(random.Random(0)),
    )
    plain, blamed = (made(in_process, "ours", in_process.parse(own, FLAGS), responses)[1] for own in (outcome, blame))
    gained = [[after - before for before, after in zip(*rows, strict=True)] for rows in zip(plain, blamed, strict=True)]
    assert_close(gained, [naive.blame(response, 2, 1) for response in responses])


def test_group_norm_subtracts_the_groups_total_unless_another_baseline_is_named(in_process):
    responses, flags = random_batch(random.Random(0)), f"{FLAGS} --algo.advantage.estimator group_norm"
    named = {"step": {}, "advantage": {"baseline": "total"}}
    assert_close(
        *(made(in_process, "ours", in_process.parse(own, flags), responses)[1] for own in ({"step": {}}, named))
    )


@pytest.mark.parametrize("baseline", ["total", "by_step"])
@pytest.mark.parametrize("estimator", ["rloo", "dr_grpo", "reinforce_baseline", "group_norm"])
def test_a_groups_baseline_is_subtracted_once_from_the_return(in_process, estimator, baseline):
    config = {
        "step": {"weight": 0.7, "transforms": [{"type": "center"}]},
        "terminal": {"outcome_weight": 1.1, "orm_weight": 0.4, "no_answer": -0.6},
        "kl": {"coef": 0.3},
        "advantage": {"estimator": estimator, "baseline": baseline},
    }
    responses, expected = random_batch(random.Random(estimator + baseline)), []
    for response in responses:  # By the tokens alone, two steps that end in one could not be told apart.
        response.ends = sorted(set(response.ends))
        response.scores = response.scores[: len(response.ends)]
    for start in range(0, len(responses), GROUP):
        group = responses[start : start + GROUP]
        rewards = naive.token_rewards(config | {"kl": {"coef": 0}}, group, (-99, 99))
        for response, row in zip(group, naive.group_advantages(config, group, rewards), strict=True):
            expected.append([value - 0.3 * sum(response.kl[t:]) for t, value in enumerate(row)])
    args = in_process.parse(config, f"{FLAGS} --reward.clip_range -99 99")
    whiten = "full" if estimator == "reinforce_baseline" else "none"
    assert_close(made(in_process, "ours", args, responses)[1], naive.whiten(expected, whiten))


@pytest.mark.parametrize("estimator", ["rloo", "dr_grpo", "reinforce_baseline", "group_norm"])
def test_step_rewards_of_0_change_nothing_under_a_groups_baseline(in_process, estimator):
    config = {"step": {"transforms": [{"type": "clip", "at": -1}]}, "terminal": {"outcome_weight": 1}}
    args = in_process.parse(config | {"advantage": {"estimator": estimator, "baseline": "total"}}, FLAGS)
    responses = random_batch(random.Random(estimator))
    assert_close(*(made(in_process, kind, args, responses)[1] for kind in ("ours", "openrlhf")))


@pytest.mark.parametrize("baseline", ["total", "pooled"])
def test_a_group_of_equal_responses_gets_no_advantage_from_rounding(in_process, baseline):
    config = {"step": {}, "terminal": {"orm_weight": 1}, "advantage": {"estimator": "group_norm", "baseline": baseline}}
    args = in_process.parse(config | {"kl": {"coef": 0}}, f"{FLAGS} --reward.clip_range -99 99")
    responses = random_batch(random.Random(0))
    for number, response in enumerate(responses):
        vars(response).update(ends=[0], scores=[0.5], kl=[0.0], values=[0.0], orm=[0.3, 0.1, 0.7, 0.9][number // GROUP])
    assert_close(made(in_process, "ours", args, responses)[1], [[0]] * len(responses))


@pytest.mark.parametrize(
    "extra", ["", "--algo.advantage.no_std_norm --algo.advantage.gamma 0.9 --algo.advantage.lambd 0.8"]
)
@pytest.mark.parametrize(
    "estimator", ["gae", "reinforce", "group_norm", "rloo", "reinforce_baseline", "dr_grpo", "flash_reinforce"]
)
def test_with_no_step_rewards_we_equal_openrlhf(in_process, estimator, extra):
    responses, flags = random_batch(random.Random(estimator)), f"{FLAGS} --algo.advantage.estimator {estimator} {extra}"
    args = in_process.parse("outcome", flags)
    (_, *ours), (_, *openrlhf) = (made(in_process, kind, args, responses) for kind in ("ours", "openrlhf"))
    for rows, expected in zip(ours, openrlhf, strict=True):
        assert_close(rows, expected)


def test_dynamic_batches_of_bf16_values_get_the_same_advantages(in_process):
    def rounded(responses, batches):
        for batch in with_model_outputs(responses, batches):
            batch.values = batch.values.bfloat16()
        return batches

    responses, args = random_batch(random.Random(0)), in_process.parse("clip", f"{FLAGS} --algo.advantage.lambd 0.8")
    for response in responses:
        response.values = torch.tensor(response.values).bfloat16().tolist()
    _, fixed, _ = made(in_process, "ours", args, responses)
    args.train.dynamic_batch_enable, args.rollout.max_tokens_per_gpu = True, 40
    _, batches = in_process.make("ours", args, map(agent_output, responses), partial(rounded, responses))
    order = [index for batch in batches for index in batch.index]
    assert order != sorted(order)
    rows = [
        row[mask.bool()].tolist()
        for batch in batches
        for row, mask in zip(batch.advantages, batch.action_mask, strict=True)
    ]
    assert_close(rows, [fixed[index] for index in order])


def test_the_logged_terms_add_up_to_the_return(in_process):
    config = {"step": {}, "terminal": {"outcome_weight": 1, "orm_weight": 0.5, "no_answer": -1}}
    responses, args = random_batch(random.Random(0)), in_process.parse(config, f"{FLAGS} --reward.clip_range -9 9")
    maker, _, returns = made(in_process, "ours", args, responses)
    metrics = batch_metrics(maker.last_batch)
    terms = [metrics[f"mshep/{name}_reward"] for name in ("step", "outcome", "orm", "no_answer", "length", "kl")]
    assert all(terms)
    assert sum(terms) == pytest.approx(sum(row[0] for row in returns) / len(returns), abs=1e-4)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"problem": "another"}, "different problems in one group"),
        ({"ends": [0], "scores": [float("nan")]}, "nan, not a probability"),
        ({"ends": [0], "scores": [0.5, 0.5]}, "2 step scores for 1 steps"),
        ({"ends": [LONGEST], "scores": [0.5]}, "ends outside its response"),
    ],
)
def test_a_rollout_that_cannot_be_rewarded_stops_the_batch(in_process, fault, message):
    responses = random_batch(random.Random(0))
    vars(responses[4]).update(fault)
    with pytest.raises(RewardError, match=message):
        made(in_process, "ours", in_process.parse("clip", FLAGS), responses)


@pytest.mark.parametrize(("name", "built_in"), [("group_baseline", "reinforce"), ("one_step_td", "gae")])
def test_a_users_estimator_gets_each_prompts_responses_in_a_row(in_process, name, built_in):
    config = {
        "step": {"weight": 1, "transforms": []},
        "terminal": {"outcome_weight": 1, "orm_weight": 0, "no_answer": 0},
        "kl": {"coef": 0.3},
    }
    args = in_process.parse(config | {"advantage": {"estimator": f"tests.user_code:{name}"}}, FLAGS)
    assert args.algo.advantage.estimator == built_in
    responses = random_batch(random.Random(0))
    groups = [responses[start : start + GROUP] for start in range(0, len(responses), GROUP)]
    expected = []
    for group in groups:
        rewards = naive.token_rewards(config | {"advantage": {"estimator": built_in}}, group, CLIP)
        mean = sum(map(sum, rewards)) / GROUP
        for response, row in zip(group, rewards, strict=True):
            td = [reward - value for reward, value in zip(row, response.values, strict=True)]
            expected.append(td if built_in == "gae" else [sum(row) - mean] * len(row))
    assert_close(made(in_process, "ours", args, responses)[1], expected)


@pytest.mark.parametrize(
    ("name", "cause"), [("crash", "oops"), ("forgets_to_return", "must return an array of the shape")]
)
def test_a_users_estimator_that_fails_stops_the_batch(in_process, name, cause):
    args = in_process.parse({"step": {}, "advantage": {"estimator": f"tests.user_code:{name}"}}, FLAGS)
    with pytest.raises(RewardError, match=f"{name} failed on a batch of 12 responses.*{cause}"):
        made(in_process, "ours", args, random_batch(random.Random(0)))
