"""The real reward server. test_agent.py has OpenRLHF's own client ask it."""

import asyncio
import json
import re
import socket
from contextlib import suppress
from types import SimpleNamespace

import aiohttp
import httpx
import psutil
import pytest

from mshep_rl.errors import ConfigError, RunError
from mshep_rl.scoring.client import BatchingClient, RewardClient, health, served_card
from mshep_rl.scoring.model import RewardModel
from mshep_rl.scoring.server.app import RewardServer
from mshep_rl.scoring.server.local import served
from tests.helpers import wait_until

PROBLEM, STEPS = "Start 1 #1 wins 2 ?", ["#1 1 +2 = 3\n", "The answer is: 3"]
TOKEN = "open-sesame"


def post(url, **body):
    return httpx.post(url, trust_env=False, **body)


def body(steps=STEPS):
    return {"items": [{"problem": PROBLEM, "steps": steps}]}


def metric(url, name, **options):
    text = httpx.get(f"{url}/metrics", trust_env=False, **options).text
    return float(re.search(rf"^{name} (.*)", text, re.MULTILINE)[1])


def answers(url):
    with suppress(ConfigError):
        return health(url)


def connection_to(url):
    return socket.create_connection(("127.0.0.1", httpx.URL(url).port), 30)


def child_with(argument):
    for child in psutil.Process().children():
        with suppress(psutil.NoSuchProcess):
            if argument in child.cmdline():
                return child
    raise LookupError(argument)


async def all_at_once(url, bodies, **options):
    """Posts each body on a connection of its own, as OpenRLHF does, and returns the statuses and the replies."""
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), **options) as session:

        async def ask(sent):
            async with session.post(f"{url}/score", json=sent) as reply:
                return reply.status, await reply.json()

        return await asyncio.gather(*map(ask, bodies))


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


REWARD_REQUEST = {"query": [f"Q: {PROBLEM} A:{''.join(STEPS)}</s>"], "prompts": [f"Q: {PROBLEM} A:"]}


def get_reward_with_own_prompt(model, sent):
    app = RewardServer([RewardModel(model)], prompt="Q: {problem} A:").app
    client = httpx.AsyncClient(transport=httpx.ASGITransport(app))
    return asyncio.run(client.post("http://app/get_reward", json=sent)).json()


def test_get_reward_gives_the_lowest_step_score(judges, offline):
    reply = get_reward_with_own_prompt(judges["prm"], REWARD_REQUEST)
    assert reply["rewards"] == pytest.approx(min(offline), abs=1e-5)


def test_get_reward_refuses_a_prompt_of_another_form(judges):
    reply = get_reward_with_own_prompt(judges["prm"], {"query": ["p r"], "prompts": ["p"]})
    assert "mshep serve --prompt" in reply["detail"]


def test_get_reward_refuses_a_problem_that_still_has_its_chat_template(urls):
    chat = {"query": ["<|im_start|>user\np r"], "prompts": ["<|im_start|>user\np"]}
    assert "mshep serve --prompt" in post(f"{urls['prm']}/get_reward", json=chat).json()["detail"]


def test_get_reward_refuses_a_query_that_does_not_start_with_its_prompt(urls):
    reply = post(f"{urls['prm']}/get_reward", json=REWARD_REQUEST | {"prompts": ["x"]})
    assert "does not start" in reply.json()["detail"]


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


@pytest.fixture(scope="class")
def guarded(judges, tmp_path_factory):
    """The `url` and the `log` of a server with a token and two replicas, which score one row at a time."""
    log = tmp_path_factory.mktemp("guarded") / "log"
    with served(judges["prm"], log, flags=["--replicas", "2", "--batch-tokens", "1"], token=TOKEN) as url:
        yield SimpleNamespace(url=url, log=log)


class TestWithAToken:
    """These share one server, which comes back at the same URL after a test has ended it."""

    @pytest.fixture(autouse=True)
    def once_it_answers(self, guarded, monkeypatch):
        monkeypatch.delenv("MSHEP_TOKEN", raising=False)
        wait_until(lambda: answers(guarded.url))

    def test_a_client_sends_the_token_in_its_environment(self, guarded, offline, monkeypatch):
        monkeypatch.setenv("MSHEP_TOKEN", TOKEN)
        assert RewardClient(guarded.url, "prm").score([(PROBLEM, STEPS)]) == [pytest.approx(offline, abs=1e-5)]

    def test_the_token_may_be_the_password_in_a_url(self, guarded):
        url = guarded.url.replace("//", f"//mshep:{TOKEN}@")
        assert post(f"{url}/score", json=body()).status_code == 200

    def test_a_request_without_the_right_token_is_refused(self, guarded):
        assert post(f"{guarded.url}/score", json=body(), headers={"Authorization": "Bearer other"}).status_code == 401
        assert httpx.get(f"{guarded.url}/metrics", trust_env=False).status_code == 401

    def test_a_client_without_the_token_is_told_where_to_put_it(self, guarded):
        with pytest.raises(ConfigError, match="needs its token in MSHEP_TOKEN"):
            served_card(guarded.url)

    def test_sigterm_finishes_what_was_accepted_and_waits_for_no_upload(self, guarded, offline):
        url = guarded.url
        headers = {"Authorization": f"Bearer {TOKEN}"}

        async def ask_and_terminate():
            replies = asyncio.create_task(all_at_once(url, [{"items": body()["items"] * 500}] * 3, headers=headers))
            while await asyncio.to_thread(metric, url, "mshep_queued_solutions", headers=headers) < 1500:
                assert not replies.done()
            server = child_with("--replicas")
            server.terminate()
            return await replies, await asyncio.to_thread(server.wait, 30)

        with connection_to(url) as stalled:
            head = f"POST /score HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {TOKEN}\r\nContent-Length: 99\r\n\r\n"
            stalled.sendall(head.encode() + b"{")
            replies, status = asyncio.run(ask_and_terminate())
            assert stalled.recv(100).startswith(b"HTTP/1.1 503")
        assert [reply["step_scores"] for _, reply in replies] == [[pytest.approx(offline, abs=1e-5)] * 500] * 3
        assert status == 0
        assert TOKEN not in guarded.log.read_text()


def test_work_is_dropped_once_its_client_has_gone(urls):
    url, items = urls["prm"], [{"problem": f"{k}", "steps": ["1 " * 200]} for k in range(4096)]
    before = metric(url, "mshep_batches")
    with connection_to(url) as leaving:
        content = json.dumps({"items": items}).encode()
        leaving.sendall(f"POST /score HTTP/1.1\r\nHost: a\r\nContent-Length: {len(content)}\r\n\r\n".encode() + content)
        wait_until(lambda: metric(url, "mshep_batches") > before)
    wait_until(lambda: metric(url, "mshep_queued_solutions") == 0)
    assert post(f"{url}/score", json=body(), timeout=300).status_code == 200
    assert metric(url, "mshep_batches") - before < 500  # The whole request would take over 800.
