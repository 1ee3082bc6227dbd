import asyncio
from types import SimpleNamespace

import pytest

from mshep_rl.ppo import monte_carlo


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
