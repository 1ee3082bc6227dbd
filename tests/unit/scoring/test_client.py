"""The client, against faults that a scripted server on loopback injects. tests/live has the real server."""

import asyncio
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest

from mshep_rl.errors import RewardError
from mshep_rl.runtime.processes import free_port
from mshep_rl.scoring.client import ITEMS_PER_REQUEST, BatchingClient, RewardClient
from tests.unit.scoring.server.fakes import HIGH, ITEMS, LOW, serving

HANG_UP, STALL = None, "stall"


@pytest.fixture
def ask():
    replies = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            reply = replies.pop(0) if len(replies) > 1 else replies[0]
            if reply is STALL:
                self.rfile.read(1)  # Until the client hangs up.
            elif reply is not HANG_UP:
                self.send_response(reply[0])
                for header in reply[2:]:
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(reply[1].encode())

    def ask(*script, retry_s=60):
        """Asks for two steps' scores, and gets the scripted replies in order. The last one repeats."""
        replies.extend(script)
        return RewardClient(f"http://127.0.0.1:{server.server_port}", "prm", retry_s).score([("p", ["a", "b"])])

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield ask
        server.shutdown()


def test_a_server_that_is_away_is_tried_again(ask):
    assert ask(HANG_UP, (503, ""), (200, '{"step_scores": [[0.5, 1]]}')) == [[0.5, 1]]


def test_retry_after_is_honoured(ask, monkeypatch):
    waits = []
    # Only tenacity's `time` is replaced, since other threads of this process sleep too.
    monkeypatch.setattr("tenacity.nap.time", SimpleNamespace(sleep=waits.append))
    assert ask((503, "", ("Retry-After", "7")), (200, '{"step_scores": [[0.5, 1]]}')) == [[0.5, 1]]
    assert waits == [7]


def test_a_time_out_longer_than_the_time_for_retries_is_still_tried_again(ask, monkeypatch):
    monkeypatch.setattr("mshep_rl.scoring.client.TIMEOUT_S", 0.2)
    monkeypatch.setenv("MSHEP_FUNCTION_TIMEOUT", "0.1")
    assert ask(STALL, (200, '{"step_scores": [[0.5, 1]]}'), retry_s=0.1) == [[0.5, 1]]


@pytest.mark.parametrize(("reply", "cause"), [(HANG_UP, "RemoteProtocolError"), ((502, ""), "status 502")])
def test_a_server_that_stays_down_is_an_error(ask, reply, cause):
    with pytest.raises(RewardError, match=rf"stayed down for 0.1 s \({cause}"):
        ask(reply, retry_s=0.1)


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        ((200, '{"step_scores": [[0.5]]}'), "for 2 steps"),
        ((200, '{"step_scores": []}'), "scored 0 solutions, but was sent 1"),
        ((200, '{"step_scores": [[0.5, NaN]]}'), "not a probability"),
        ((200, '{"step_scores": [[0.5, null]]}'), "not a probability"),
        ((200, '{"step_scores": [[0.5, false]]}'), "not a probability"),
        ((200, '{"scores": [0.5]}'), "gave no `step_scores`"),
        ((200, "<html>"), "gave no `step_scores`"),
        ((422, '{"detail": "too long"}'), "422.*too long"),
    ],
)
def test_a_bad_answer_never_becomes_a_reward(ask, reply, message):
    with pytest.raises(RewardError, match=message):
        ask(reply)


def test_a_client_refuses_another_scorer_in_the_middle_of_its_work():
    port = free_port()
    client = RewardClient(f"http://127.0.0.1:{port}", "prm")
    for _ in range(2):
        with serving(LOW, port):
            assert client.score(ITEMS) == [[0.1]]
    with serving(HIGH, port), pytest.raises(RewardError, match="now serves another scorer"):
        client.score(ITEMS)


class Replica:
    """Scores a solution by its problem's number."""

    def __init__(self, down=False):
        self.sizes, self.down = [], down

    def score(self, items):
        self.sizes.append(len(items))
        if self.down:
            raise RewardError("down")
        return [[int(problem)] for problem, _ in items]


def burst(replicas, count):
    async def ask_all():
        client = BatchingClient(replicas)
        return await asyncio.gather(*(client.score((str(k), ["a"])) for k in range(count)), return_exceptions=True)

    return asyncio.run(ask_all())


def test_a_burst_is_shared_among_the_replicas_and_each_caller_gets_its_own_score():
    replicas = [Replica(), Replica()]
    assert burst(replicas, 200) == [[k] for k in range(200)]
    assert [replica.sizes[0] for replica in replicas] == [ITEMS_PER_REQUEST] * 2


def test_a_failure_reaches_all_who_wait_without_another_round_of_retries():
    replica = Replica(down=True)
    assert [str(error) for error in burst([replica], 200)] == ["down"] * 200
    assert len(replica.sizes) == 1
