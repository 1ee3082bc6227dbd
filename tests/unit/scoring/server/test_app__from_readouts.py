"""A user's function behind the server."""

import asyncio

import httpx

import mshep_rl
from mshep_rl.scoring.server.app import create_app


def test_a_served_function_that_fails_harms_only_its_own_request():
    scorer = mshep_rl.load_scorer(lambda problem, steps: [1 / int(problem)] * len(steps))

    async def ask():
        client = httpx.AsyncClient(transport=httpx.ASGITransport(create_app([scorer])), base_url="http://app")
        bodies = [{"items": [{"problem": problem, "steps": ["a"]}]} for problem in "204"]
        return await asyncio.gather(*(client.post("/score", json=body) for body in bodies))

    first, failed, last = asyncio.run(ask())
    assert (first.json(), last.json()) == ({"step_scores": [[0.5]]}, {"step_scores": [[0.25]]})
    assert failed.status_code == 500 and "ZeroDivisionError" in failed.text
