"""The server's limits on its queue, on bodies and on uploads, asked in this process."""

import asyncio
import threading
from contextlib import asynccontextmanager

import httpx
import pytest

from mshep_rl.scoring.loading import load_scorer
from mshep_rl.scoring.server import gate
from mshep_rl.scoring.server.app import create_app
from tests.unit.scoring.server.fakes import LOW

BODY = {"items": [{"problem": "p", "steps": ["a", "b"]}]}


def client_of(scorer, **options):
    app = create_app([load_scorer(scorer)], **options)
    return httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://app")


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
    monkeypatch.setattr(gate, "HELD_BYTES", 250)

    async def ask():
        async with with_two_requests_waiting() as client:
            return await client.post("/score", content=b" " * 200)

    assert asyncio.run(ask()).status_code == 503


async def endless():
    while True:
        yield b" " * 100


@pytest.mark.parametrize("make_body", [lambda: b" " * 1001, endless], ids=["with its length", "in chunks"])
def test_a_body_that_is_too_large_is_refused(make_body, monkeypatch):
    monkeypatch.setattr(gate, "BODY_BYTES", 1000)
    assert statuses(make_body()) == [413, 200]


def test_a_stalled_upload_is_timed_out(monkeypatch):
    monkeypatch.setattr(gate, "STALL_S", 0.05)

    async def stalling():
        yield b"{"
        await asyncio.sleep(600)

    assert statuses(stalling()) == [408, 200]
