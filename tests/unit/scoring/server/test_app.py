"""The reward server's routes and limits, asked in this process. tests/live/test_server.py has a real server."""

import asyncio
import threading
from contextlib import asynccontextmanager

import httpx
import pytest

import mshep_rl
from mshep_rl.runtime import time_limit
from mshep_rl.scoring.loading import load_scorer
from mshep_rl.scoring.server import app
from mshep_rl.scoring.server.app import RewardServer
from tests.unit.scoring.server.fakes import HIGH, LOW


def test_a_function_that_hangs_fails_its_own_request_and_the_server_goes_on(monkeypatch):
    monkeypatch.setenv(time_limit.VARIABLE, "1")
    monkeypatch.setattr(time_limit, "STALLED_S", 0.0)

    async def ask():
        transport = httpx.ASGITransport(RewardServer([load_scorer(HIGH)]).app)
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
        client = httpx.AsyncClient(transport=httpx.ASGITransport(RewardServer([scorer]).app), base_url="http://app")
        bodies = [{"items": [{"problem": problem, "steps": ["a"]}]} for problem in "204"]
        return await asyncio.gather(*(client.post("/score", json=body) for body in bodies))

    first, failed, last = asyncio.run(ask())
    assert (first.json(), last.json()) == ({"step_scores": [[0.5]]}, {"step_scores": [[0.25]]})
    assert failed.status_code == 500 and "ZeroDivisionError" in failed.text


BODY = {"items": [{"problem": "p", "steps": ["a", "b"]}]}


def client_of(scorer, **options):
    server = RewardServer([load_scorer(scorer)], **options)
    return httpx.AsyncClient(transport=httpx.ASGITransport(server.app), base_url="http://app")


@asynccontextmanager
async def with_two_requests_waiting(**options):
    """Yields a client of a busy server. After the block, the server must answer those two and then a new one."""
    go_on = threading.Event()

    def slow(problem, steps):
        go_on.wait(30)
        return [0.5] * len(steps)

    client = client_of(slow, **options)
    accepted = [asyncio.create_task(client.post("/score", json=BODY)) for _ in range(2)]
    while "mshep_queued_solutions 2" not in (await client.get("/metrics")).text:
        await asyncio.sleep(0.01)
    try:
        yield client
    finally:
        go_on.set()
    assert [(await task).status_code for task in accepted] == [200, 200]
    assert (await client.post("/score", json=BODY)).status_code == 200


def statuses(*contents):
    """Returns the status for each of these bodies, and then that for a good request."""

    async def ask():
        client = client_of(LOW)
        replies = [await client.post("/score", content=content) for content in contents]
        return [*replies, await client.post("/score", json=BODY)]

    return [reply.status_code for reply in asyncio.run(ask())]


def test_a_full_queue_asks_the_client_to_try_again():
    async def ask():
        async with with_two_requests_waiting(queue=2) as client:
            return await client.post("/score", json=BODY)

    reply = asyncio.run(ask())
    assert (reply.status_code, reply.headers["Retry-After"]) == (503, "1")


def test_the_bodies_of_waiting_requests_count_towards_the_memory_limit(monkeypatch):
    monkeypatch.setattr(app, "HELD_BYTES", 250)

    async def ask():
        async with with_two_requests_waiting() as client:
            return await client.post("/score", content=b" " * 200)

    assert asyncio.run(ask()).status_code == 503


async def endless():
    while True:
        yield b" " * 100


@pytest.mark.parametrize("make_body", [lambda: b" " * 1001, endless], ids=["with its length", "in chunks"])
def test_a_body_that_is_too_large_is_refused(make_body, monkeypatch):
    monkeypatch.setattr(app, "BODY_BYTES", 1000)
    assert statuses(make_body()) == [413, 200]


def test_a_stalled_upload_is_timed_out(monkeypatch):
    monkeypatch.setattr(app, "STALL_S", 0.05)

    async def stalling():
        yield b"{"
        await asyncio.sleep(600)

    assert statuses(stalling()) == [408, 200]
