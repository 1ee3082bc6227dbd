"""Faults, injected by a scripted HTTP server on loopback. tests/live has the real one."""

import asyncio
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from mshep_rl.errors import RewardError
from mshep_rl.scoring.client import RewardClient

HANG_UP = None


@pytest.fixture
def ask():
    replies = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            if (reply := replies.pop(0)) is not HANG_UP:
                self.send_response(reply[0])
                self.end_headers()
                self.wfile.write(reply[1].encode())

    def ask(*script):
        replies.extend(script)
        client = RewardClient(f"http://127.0.0.1:{server.server_port}", attempts=2)
        return asyncio.run(client.step_scores("p", ["a", "b"]))

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield ask
        server.shutdown()


def test_a_dropped_connection_is_tried_again(ask):
    assert ask(HANG_UP, (200, '{"step_scores": [[0.5, 1]]}')) == [0.5, 1]


def test_a_server_that_stays_down_is_an_error(ask):
    with pytest.raises(RewardError, match="did not answer in 2 tries"):
        ask(HANG_UP, HANG_UP)


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        ((200, '{"step_scores": [[0.5]]}'), "for 2 steps"),
        ((200, '{"step_scores": [[0.5, NaN]]}'), "not a probability"),
        ((200, '{"step_scores": [[0.5, null]]}'), "not a probability"),
        ((200, '{"scores": [0.5]}'), "gave no `step_scores`"),
        ((200, "<html>"), "gave no `step_scores`"),
        ((422, '{"detail": "too long"}'), "422.*too long"),
    ],
)
def test_a_bad_answer_never_becomes_a_reward(ask, reply, message):
    with pytest.raises(RewardError, match=message):
        ask(reply)
