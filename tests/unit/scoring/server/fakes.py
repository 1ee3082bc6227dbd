"""Scorers to serve, and the real reward server in a thread."""

import shutil
import socket
import threading
from contextlib import contextmanager

import uvicorn

from mshep_rl.scoring.card import Card
from mshep_rl.scoring.encoding import Encoding
from mshep_rl.scoring.loading import load_scorer
from mshep_rl.scoring.server.app import RewardServer
from tests.helpers import wait_until

ITEMS = [("p", ["a"])]
FAILING = set()
"""The problems on which `low` fails."""


def low(problem, steps):
    if problem in FAILING:
        raise MemoryError
    return [0.1] * len(steps)


def high(problem, steps):
    if problem == "hang":
        threading.Event().wait()
    return [0.9] * len(steps)


LOW, HIGH = f"{__name__}:low", f"{__name__}:high"


@contextmanager
def serving(source, port=0, **options):
    """Yields the URL of a server on loopback. The options are those of `RewardServer`."""
    listener = socket.create_server(("127.0.0.1", port))
    server = uvicorn.Server(uvicorn.Config(RewardServer([load_scorer(source)], **options).app, log_config=None))
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    try:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
    finally:
        wait_until(lambda: server.started)
        server.should_exit = True
        thread.join()


def save_implicit_prm(lab_model, folder):
    """Saves an untrained implicit PRM, and returns its folder."""
    shutil.copytree(lab_model, folder)
    shutil.copytree(lab_model, folder / "reference")
    encoding = Encoding(tag="\n", separator="", readout="implicit")
    Card(kind="prm", encoding=encoding, step_rule="line").save(folder)
    return folder
