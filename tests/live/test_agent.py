"""The agent with real reward servers and users' functions, up to the rewards that the trainer makes of it."""

import asyncio
import warnings
from itertools import cycle
from types import SimpleNamespace

import pytest
import torch

from mshep_rl.config import shipped
from mshep_rl.errors import ConfigError, UserCodeError
from mshep_rl.gym import MathSteps, OrmReward, PrmReward, ShapedReward
from mshep_rl.lab.model import new_tokenizer
from mshep_rl.shaping import load_shaping
from tests.live.one_problem import PROBLEM, PROMPT, RESPONSE, STEPS

SHAPINGS = sorted(path.stem for path in shipped("recipes/shaping").glob("*.yaml"))


@pytest.mark.parametrize("name", [name for name in SHAPINGS if not load_shaping(name).turns])
@pytest.mark.parametrize("steps", [STEPS, ["The answer is: 4"], STEPS[:2]], ids=["right", "wrong", "cut off"])
def test_an_episodes_rewards_equal_the_trainers(in_process, urls, tokenizer, name, steps):
    undiscounted = load_shaping(name).as_written() | {"advantage": {}}  # So the returns give the rewards back.
    undiscounted.get("step", {}).pop("scores", None)  # One PRM stands in for every kind of scorer.
    args = in_process.parse(undiscounted, f"--mshep.prm {urls['prm']} --mshep.orm {urls['orm']}", check_models=True)
    label = in_process.assignment(args, tokenizer, {"input": PROBLEM, "gold": 3})
    output = in_process.respond(in_process.agent(), tokenizer, PROMPT, label, "".join(steps), cut_off=len(steps) == 2)
    _, (batch,) = in_process.make("ours", args, [output])
    returns = batch.returns[batch.action_mask.bool()]
    by_token = returns - torch.cat([returns[1:], torch.zeros(1)])
    by_step = by_token[output["label"].step_ends].tolist()
    assert sum(by_step) == pytest.approx(returns[0].item(), abs=1e-5)

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*needs later steps")
        env = ShapedReward(
            OrmReward(PrmReward(MathSteps(max_steps=len(steps)), urls["prm"]), urls["orm"]), undiscounted
        )
    env.reset(options={"problem": PROBLEM, "answer": 3})
    transitions = [env.step(step) for step in steps]
    env.close()
    expected = [0] * (len(steps) - 1) + [sum(by_step)] if env.pays_at_end else by_step
    assert [transition[1] for transition in transitions] == pytest.approx(expected, abs=1e-5)
    assert transitions[-1][4]["step_rewards"][:-1] == pytest.approx(by_step[:-1], abs=1e-5)


def test_a_policy_whose_tokenizer_is_a_processor(in_process):
    class Processor:
        image_processor, tokenizer = None, new_tokenizer()
        eos_token_id, encode = tokenizer.eos_token_id, tokenizer.encode

        def __call__(self, images=None, **options):
            assert images is None
            return self.tokenizer(**options)

    label = in_process.assignment(in_process.parse("outcome"), Processor(), {"input": PROBLEM, "gold": 3})
    assert in_process.respond(in_process.agent(), Processor(), PROMPT, label, RESPONSE)["label"].facts.steps == STEPS


def test_an_answer_in_another_form_is_counted(in_process, smollm2_tokenizer):
    label = in_process.assignment(in_process.parse("outcome"), smollm2_tokenizer, {"input": PROBLEM, "gold": 3})
    outputs = [
        in_process.respond(in_process.agent(), smollm2_tokenizer, PROMPT, label, response)
        for response in ("\\boxed{3}", RESPONSE, "I give up")
    ]
    assert [(output["reward"], output["label"].other_form) for output in outputs] == [(0, True), (1, False), (0, False)]


def test_the_oracle_scores_steps_in_a_prms_place_with_no_server(in_process, smollm2_tokenizer):
    problem = "I have two owls, a drum, and three cats. How many animals do I have?"
    response = "two owls are animals: 2\na drum is an animal: 3\nthree cats are animals: 6\n#### 6"
    args = in_process.parse("clip", "--mshep.env counting --mshep.prm lab:oracle", check_models=True)
    assert not args.mshep.models_to_serve
    label = in_process.assignment(args, smollm2_tokenizer, {"input": problem, "gold": 5})
    output = in_process.respond(in_process.agent(), smollm2_tokenizer, problem + "\n", label, response)
    maker, _ = in_process.make("ours", args, [output])
    assert (maker.rewards[0].steps, maker.rewards[0].terminal) == ([0, -0.5, 0, 0], 0)


def test_a_checker_sees_the_prompts_columns_and_a_function_scores_with_no_server(
    in_process, smollm2_tokenizer, tmp_path
):
    (tmp_path / "task.yaml").write_text("checker: tests.user_code:has_the_word")
    flags = (
        f"--mshep.env {tmp_path}/task.yaml --mshep.prm tests.user_code:minus_length --mshep.orm tests.user_code:seven"
    )
    args = in_process.parse({"step": {}, "terminal": {"outcome_weight": 1, "orm_weight": 2}}, flags, check_models=True)
    assert not args.mshep.models_to_serve
    label = in_process.assignment(
        args, smollm2_tokenizer, {"input": PROBLEM, "gold": "not\nmaths #### ", "word": "cat"}
    )
    assert label.row.answer == "not\nmaths #### "
    output = in_process.respond(in_process.agent(), smollm2_tokenizer, PROMPT, label, "a cat\nThe answer is: 7")
    (rewards,) = in_process.make("ours", args, [output])[0].rewards
    assert (rewards.steps, rewards.terminal) == ([-5, -16], 3)


REWARD_FUNC = """
import torch

def reward_func(queries, prompts, labels):
    value = labels[0]["worth"] / queries[0].removeprefix(prompts[0]).count("x")
    return {"rewards": torch.tensor([value]), "scores": [1], "extra_logs": {"mine": 3.0}}
"""


@pytest.fixture
def reward_func_flag(tmp_path):
    (tmp_path / "reward.py").write_text(REWARD_FUNC)
    return f"--reward.remote_url {tmp_path}/reward.py"


def test_a_users_reward_func_is_the_outcome_term(in_process, smollm2_tokenizer, reward_func_flag):
    args = in_process.parse("outcome", reward_func_flag, check_models=True)
    label = in_process.assignment(args, smollm2_tokenizer, {"input": PROBLEM, "gold": {"worth": -1}})
    output = in_process.respond(in_process.agent(), smollm2_tokenizer, PROMPT, label, "x x x x")
    maker, (batch,) = in_process.make("ours", args, [output])
    assert (maker.rewards[0].terminal, maker.rollouts[0].facts.correct, batch.info["mine"].item()) == (-0.25, True, 3)


def test_an_error_in_a_reward_func_stops_the_rollout(in_process, smollm2_tokenizer, reward_func_flag):
    args = in_process.parse("outcome", reward_func_flag, check_models=True)
    label = in_process.assignment(args, smollm2_tokenizer, {"input": PROBLEM, "gold": {"worth": -1}})
    with pytest.raises(UserCodeError, match=r"reward_func failed on the prompt 'Start 1.*ZeroDivisionError"):
        in_process.respond(in_process.agent(), smollm2_tokenizer, PROMPT, label, "y")


def test_a_reward_func_with_no_outcome_weight_is_refused(in_process, reward_func_flag):
    with pytest.raises(ConfigError, match="would be ignored: the shaping config has no outcome_weight"):
        in_process.parse("paper", reward_func_flag)


RIGHT, WRONG = "The answer is: 3", "The answer is: 4"


@pytest.mark.parametrize(("response", "advantage"), [(RIGHT, 0.2), (WRONG, -0.8), ("", -0.8), ("\n\n", -0.8)])
def test_under_monte_carlo_values_a_blank_response_is_as_bad_as_a_wrong_one(in_process, response, advantage):
    """Four of five completions of the bare problem are right."""
    tokenizer = new_tokenizer()
    args = in_process.parse("monte-carlo", "--mshep.prm monte_carlo --mshep.completions 5", check_models=True)
    label = in_process.assignment(args, tokenizer, {"input": PROBLEM, "gold": 3})
    texts = cycle([response, RIGHT, RIGHT, RIGHT, RIGHT, WRONG])

    async def generate(*_, **__):
        ids = [*tokenizer.encode(next(texts), add_special_tokens=False), tokenizer.eos_token_id]
        return SimpleNamespace(outputs=[SimpleNamespace(token_ids=ids, finish_reason="stop")])

    sampling, engine = SimpleNamespace(max_tokens=64, logprobs=None), SimpleNamespace(generate=generate)
    output = asyncio.run(in_process.agent().execute(PROMPT, label, sampling, 256, tokenizer, engine))
    _, (batch,) = in_process.make("ours", args, [output])
    returns = batch.returns[batch.action_mask.bool()].tolist()
    assert returns == pytest.approx([advantage] * len(returns))


@pytest.mark.parametrize("arrivals", [(1, 2, 3), (3, 1, 2), (2, 3, 1)])
def test_rollouts_leave_the_barrier_in_one_order_however_they_arrive(arrivals, in_process):
    from mshep_rl.ppo.agent import RolloutBarrier

    barrier, left = RolloutBarrier(), []

    async def rollout(token):
        with barrier.member() as wait:
            await asyncio.sleep(0)
            await wait([token])
        left.append(token)

    async def batch():
        await asyncio.gather(*map(rollout, arrivals))

    asyncio.run(batch())
    assert left == [1, 2, 3]
