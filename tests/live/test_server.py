"""The real reward server. test_agent.py has OpenRLHF's own client ask it."""

import asyncio
import json
import re
import socket
import threading
from contextlib import suppress

import aiohttp
import httpx
import psutil
import pytest

from mshep_rl.errors import ConfigError, RunError
from mshep_rl.scoring.client import BatchingClient, RewardClient, served_card
from mshep_rl.scoring.loading import load_scorer
from mshep_rl.scoring.model import RewardModel
from mshep_rl.scoring.server import gate
from mshep_rl.scoring.server.app import create_app
from mshep_rl.scoring.server.local import served
from tests.helpers import wait_until

PROBLEM, STEPS = "Start 1 #1 wins 2 ?", ["#1 1 +2 = 3\n", "The answer is: 3"]


def post(url, **body):
    return httpx.post(url, trust_env=False, **body)


@pytest.fixture(scope="module")
def offline(judges):
    return RewardModel(judges["prm"]).score([(PROBLEM, STEPS)])[0]


def test_a_burst_of_requests_gets_the_offline_scores(urls, offline, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", "http://127.0.0.1:9")  # Nothing listens there.

    async def burst():
        client = BatchingClient([RewardClient(urls["prm"], "prm")])
        return await asyncio.gather(*(client.score((PROBLEM, STEPS[: k % 3])) for k in range(60)))

    assert asyncio.run(burst()) == [pytest.approx(offline[: k % 3], abs=1e-5) for k in range(60)]
    assert "mshep_solutions_total" in httpx.get(f"{urls['prm']}/metrics", trust_env=False).text


def test_an_outcome_model_gives_one_score_a_solution(urls, judges):
    (offline,) = RewardModel(judges["orm"]).score([(PROBLEM, STEPS)])
    reply = post(f"{urls['orm']}/score", json={"items": [{"problem": PROBLEM, "steps": STEPS}] * 2})
    assert reply.json() == {"scores": pytest.approx(offline * 2, abs=1e-5)}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"items": [{"problem": "p"}]}', "items.0.steps: Field required"),
        ('{"items": [{"problem": NaN, "steps": []}]}', "items.0.problem"),
        ('{"items": [{"problem": "\\ud83d", "steps": ["a"]}]}', "body: Invalid JSON"),
        ('{"items": [{"problem": "p", "steps": ["' + "1 " * 300 + '"]}]}', "items.0: .*limit of 512"),
        ('{"items": [{"problem": "p", "steps": ["' + "x" * 10**6 + '"]}]}', "1000001 characters"),
        ('{"items": [' + ",".join(['{"problem": "", "steps": []}'] * 4097) + "]}", "items: .*at most 4096"),
        ('{"items": [{"problem": "p", "steps": "a"}]}', "items.0.steps"),
        ("{", "JSON"),
    ],
    ids=range(8),
)
def test_a_bad_request_is_refused_with_its_cause(urls, content, message):
    reply = post(f"{urls['prm']}/score", content=content, headers={"content-type": "application/json"})
    assert reply.status_code == 422
    assert re.search(message, reply.json()["detail"])


def test_a_server_that_cannot_start_says_why(lab_model, tmp_path):
    with pytest.raises(RunError, match="not a reward model's folder"), served(lab_model, tmp_path / "log"):
        pytest.fail("it started")


def test_a_stock_request_needs_the_form_of_its_prompt(urls, judges, offline):
    body = {"query": [f"Q: {PROBLEM} A:{''.join(STEPS)}</s>"], "prompts": [f"Q: {PROBLEM} A:"]}
    client = httpx.AsyncClient(
        transport=httpx.ASGITransport(create_app([RewardModel(judges["prm"])], "Q: {problem} A:"))
    )
    fits, other = (
        asyncio.run(client.post("http://app/get_reward", json=sent)).json()
        for sent in (body, {"query": ["p r"], "prompts": ["p"]})
    )
    assert fits["rewards"] == pytest.approx(min(offline), abs=1e-5)
    assert "mshep serve --prompt" in other["detail"]
    chat = {"query": ["<|im_start|>user\np r"], "prompts": ["<|im_start|>user\np"]}
    assert "mshep serve --prompt" in post(f"{urls['prm']}/get_reward", json=chat).json()["detail"]
    assert "does not start" in post(f"{urls['prm']}/get_reward", json=body | {"prompts": ["x"]}).json()["detail"]


def body(steps=STEPS):
    return {"items": [{"problem": PROBLEM, "steps": steps}]}


def metric(url, name, **options):
    return float(
        re.search(rf"^{name} (.*)", httpx.get(f"{url}/metrics", trust_env=False, **options).text, re.MULTILINE)[1]
    )


async def all_at_once(url, bodies, **options):
    """Each on a connection of its own, as OpenRLHF sends them."""
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), **options) as session:

        async def ask(sent):
            async with session.post(f"{url}/score", json=sent) as reply:
                return reply.status, await reply.json()

        return await asyncio.gather(*map(ask, bodies))


def test_concurrent_requests_share_batches_and_a_bad_one_harms_none(urls, offline):
    before = metric(urls["prm"], "mshep_batches")
    replies = asyncio.run(
        all_at_once(urls["prm"], [body(["1 " * 300] if k % 10 == 0 else STEPS[: k % 3]) for k in range(900)])
    )
    assert [status for status, _ in replies] == [422 if k % 10 == 0 else 200 for k in range(900)]
    for k, (status, reply) in enumerate(replies):
        assert status == 422 or reply["step_scores"] == [pytest.approx(offline[: k % 3], abs=1e-5)]
    assert metric(urls["prm"], "mshep_batches") - before < 300
    assert metric(urls["prm"], "mshep_queued_solutions") == 0


def test_limits_on_the_queue_and_on_bodies(judges, monkeypatch):
    model, go_on = RewardModel(judges["prm"]), threading.Event()
    model._model.register_forward_pre_hook(lambda *_: go_on.wait(30) and None)
    monkeypatch.setattr(gate, "BODY_BYTES", 1000)

    async def endless():
        while True:
            yield b" " * 100

    async def ask():
        client = httpx.AsyncClient(transport=httpx.ASGITransport(create_app([model], queue=2)), base_url="http://app")
        accepted = [asyncio.create_task(client.post("/score", json=body())) for _ in range(2)]
        while "mshep_queued_solutions 2" not in (await client.get("/metrics")).text:
            await asyncio.sleep(0.01)
        full = await client.post("/score", json=body())
        assert (full.status_code, full.headers["Retry-After"]) == (503, "1")
        for content in (b" " * 1001, endless()):
            assert (await client.post("/score", content=content)).status_code == 413
        monkeypatch.setattr(gate, "HELD_BYTES", 300)
        assert (await client.post("/score", content=b" " * 200)).status_code == 503
        go_on.set()
        assert [(await task).status_code for task in accepted] == [200, 200]
        assert (await client.post("/score", json=body())).status_code == 200

    asyncio.run(ask())


def test_two_replicas_behind_a_token_finish_what_they_accepted_on_sigterm(judges, offline, tmp_path, monkeypatch):
    monkeypatch.setenv("MSHEP_TOKEN", "open-sesame")
    headers = {"Authorization": "Bearer open-sesame"}
    with served(judges["prm"], tmp_path / "log", flags=["--replicas", "2", "--batch-tokens", "1"]) as url:
        assert RewardClient(url, "prm").score([(PROBLEM, STEPS)]) == [pytest.approx(offline, abs=1e-5)]
        assert post(url.replace("//", "//mshep:open-sesame@") + "/score", json=body()).status_code == 200
        assert post(f"{url}/score", json=body(), headers={"Authorization": "Bearer other"}).status_code == 401
        assert httpx.get(f"{url}/metrics", trust_env=False).status_code == 401
        monkeypatch.delenv("MSHEP_TOKEN")
        with pytest.raises(ConfigError, match="needs its token in MSHEP_TOKEN"):
            served_card(url)

        async def ask_and_terminate():
            replies = asyncio.create_task(all_at_once(url, [{"items": body()["items"] * 500}] * 3, headers=headers))
            while await asyncio.to_thread(metric, url, "mshep_queued_solutions", headers=headers) < 1500:
                assert not replies.done()
            for child in psutil.Process().children():
                with suppress(psutil.NoSuchProcess):
                    if "--replicas" in child.cmdline():
                        child.terminate()
                        return await replies, await asyncio.to_thread(child.wait, 30)

        with socket.create_connection(("127.0.0.1", httpx.URL(url).port), 30) as stalled:
            start = (
                "POST /score HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer open-sesame\r\nContent-Length: 99\r\n\r\n{"
            )
            stalled.sendall(start.encode())
            replies, status = asyncio.run(ask_and_terminate())
            assert stalled.recv(100).startswith(b"HTTP/1.1 503")
    assert [reply["step_scores"] for _, reply in replies] == [[pytest.approx(offline, abs=1e-5)] * 500] * 3
    assert status == 0 and "open-sesame" not in (tmp_path / "log").read_text()


def test_a_stalled_upload_is_timed_out(monkeypatch):
    monkeypatch.setattr(gate, "STALL_S", 0.05)

    async def stalling():
        yield b"{"
        await asyncio.sleep(600)

    async def ask():
        transport = httpx.ASGITransport(create_app([load_scorer(lambda problem, steps: [0.5] * len(steps))]))
        async with httpx.AsyncClient(transport=transport, base_url="http://test") as client:
            return [
                (await client.post("/score", **sent)).status_code
                for sent in ({"content": stalling()}, {"json": body()})
            ]

    assert asyncio.run(ask()) == [408, 200]


def test_work_is_dropped_once_its_client_has_gone(urls):
    url, items = urls["prm"], [{"problem": f"{k}", "steps": ["1 " * 200]} for k in range(4096)]
    before = metric(url, "mshep_batches")
    with socket.create_connection(("127.0.0.1", httpx.URL(url).port), 30) as leaving:
        content = json.dumps({"items": items}).encode()
        leaving.sendall(f"POST /score HTTP/1.1\r\nHost: a\r\nContent-Length: {len(content)}\r\n\r\n".encode() + content)
        wait_until(lambda: metric(url, "mshep_batches") > before)
    wait_until(lambda: metric(url, "mshep_queued_solutions") == 0)
    assert post(f"{url}/score", json=body(), timeout=300).status_code == 200
    assert metric(url, "mshep_batches") - before < 500  # The whole request would take over 800.
