"""The reward server's routes, asked in this process. tests/live/test_server.py has a real server."""

import asyncio

import httpx

import mshep_rl
from mshep_rl.runtime import time_limit
from mshep_rl.scoring.loading import load_scorer
from mshep_rl.scoring.server.app import create_app
from tests.unit.scoring.server.fakes import HIGH


def test_a_function_that_hangs_fails_its_own_request_and_the_server_goes_on(monkeypatch):
    monkeypatch.setenv(time_limit.VARIABLE, "1")
    monkeypatch.setattr(time_limit, "STALLED_S", 0.0)

    async def ask():
        transport = httpx.ASGITransport(create_app([load_scorer(HIGH)]))
        client = httpx.AsyncClient(transport=transport, base_url="http://app")
        bodies = [{"items": [{"problem": problem, "steps": ["a"]}] * 500} for problem in ("hang", "p")]
        replies = asyncio.gather(*(client.post("/score", json=body) for body in bodies))
        while (during := (await client.get("/health")).json())["status"] == "ok":
            assert not replies.done()
            await asyncio.sleep(0.01)
        return during, *await replies, (await client.get("/health")).json()

    during, hung, fine, after = asyncio.run(ask())
    assert (during["status"], during["waiting_for"]["function"], after["status"]) == ("stalled", HIGH, "ok")
    assert hung.status_code == 500 and f"{HIGH} timed out on the problem 'hang'" in hung.text
    assert fine.json() == {"step_scores": [[0.9]] * 500}


def test_a_served_function_that_fails_harms_only_its_own_request():
    scorer = mshep_rl.load_scorer(lambda problem, steps: [1 / int(problem)] * len(steps))

    async def ask():
        client = httpx.AsyncClient(transport=httpx.ASGITransport(create_app([scorer])), base_url="http://app")
        bodies = [{"items": [{"problem": problem, "steps": ["a"]}]} for problem in "204"]
        return await asyncio.gather(*(client.post("/score", json=body) for body in bodies))

    first, failed, last = asyncio.run(ask())
    assert (first.json(), last.json()) == ({"step_scores": [[0.5]]}, {"step_scores": [[0.25]]})
    assert failed.status_code == 500 and "ZeroDivisionError" in failed.text
