"""Monte-Carlo values, from the agent to the advantages that PPO trains on."""

import asyncio
from itertools import cycle
from types import SimpleNamespace

import pytest

from mshep_rl.lab.model import new_tokenizer
from tests.live.one_problem import PROBLEM, PROMPT

RIGHT, WRONG = "The answer is: 3", "The answer is: 4"


@pytest.mark.parametrize(("response", "advantage"), [(RIGHT, 0.2), (WRONG, -0.8), ("", -0.8), ("\n\n", -0.8)])
def test_a_blank_response_is_as_bad_as_a_wrong_one(in_process, response, advantage):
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
