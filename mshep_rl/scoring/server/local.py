"""A reward server in a child process, which runs for the length of a `with` block and is restarted if it dies."""

import logging
import subprocess
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path

import httpx

from mshep_rl.errors import RunError
from mshep_rl.models import CpuDtype
from mshep_rl.runtime.processes import free_port, log_tail, supervised
from mshep_rl.scoring.client import TOKEN_VARIABLE

logger = logging.getLogger(__name__)

LOOPBACK = "127.0.0.1"
START_LIMIT_S = 900
"""How long a server may take to load its model."""
PAUSE_S = 10
"""The pause between two tries to restart a server."""
_POLL_S = 0.2


@contextmanager
def served(
    folder: str | Path,
    log: Path,
    host: str = LOOPBACK,
    port: int = 0,
    flags: Sequence[str] = (),
    token: str = "",
) -> Iterator[str]:
    """Runs `mshep serve`, and yields its URL once it answers.

    Args:
        folder: The scorer, in any form that `mshep serve` takes.
        log: The file to which the server's output is appended.
        host: The address to listen on.
        port: The port to listen on, or 0 for any free one.
        flags: Further options of `mshep serve`.
        token: The server's token, in place of the one in the environment.
    """
    port = free_port(host, port)
    url = str(httpx.URL(scheme="http", host=host, port=port))
    keeper = _Keeper(
        title=f"reward server for {folder}",
        command=[*serve_command(folder, host, port), *flags],
        variables={TOKEN_VARIABLE: token} if token else {},
        url=url,
        log=log,
    )
    keeper.start()
    try:
        keeper.first_start.result()
        yield url
    finally:
        keeper.stop.set()
        keeper.join()


def serve_command(folder: str | Path, host: str, port: int | str) -> list[str]:
    """Returns Python's arguments for running `mshep serve`."""
    return ["-m", "mshep_rl", "serve", str(folder), "--host", host, "--port", str(port)]


def dtype_flags(cpu_dtype: CpuDtype) -> list[str]:
    """Returns the options with which `mshep serve` computes in this type on a CPU."""
    return [] if cpu_dtype == "float32" else ["--cpu-dtype", cpu_dtype]


class _Keeper(threading.Thread):
    """The thread that owns the server's process. A server that dies comes back at the same URL, while clients retry."""

    def __init__(self, title: str, command: list[str], variables: dict[str, str], url: str, log: Path) -> None:
        super().__init__(daemon=True)
        self._title = title
        self._command = command
        self._variables = variables
        self._url = url
        self._log = log
        self.first_start: Future[None] = Future()
        self.stop = threading.Event()

    def run(self) -> None:
        while not self.stop.is_set():
            try:
                self._serve_until_it_ends()
            except (RunError, OSError) as error:
                if not self.first_start.done():
                    self.first_start.set_exception(error)
                    return
                logger.warning("Trying again, because %s", error)
                self.stop.wait(PAUSE_S)

    def _serve_until_it_ends(self) -> None:
        started = time.monotonic()
        with supervised(self._command, self._log, env=self._variables) as process:
            if not self._wait_until_it_answers(process, deadline=started + START_LIMIT_S):
                return
            if self.first_start.done():
                logger.warning("The %s is back, after %.0f s.", self._title, time.monotonic() - started)
            else:
                self.first_start.set_result(None)
            while not self.stop.wait(_POLL_S):
                status = process.poll()
                if status is not None:
                    logger.warning(
                        f"The {self._title} ended with status {status} (see {self._log}). "
                        "It is starting again, and training waits for it."
                    )
                    return

    def _wait_until_it_answers(self, process: subprocess.Popen[bytes], deadline: float) -> bool:
        """Returns True once the server answers, or False if this thread is told to stop before that."""
        with httpx.Client(trust_env=False) as http:
            while not _answers(http, self._url):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RunError(f"the {self._title} did not start:\n{log_tail(self._log)}")
                if self.stop.wait(_POLL_S):
                    return False
        return True


def _answers(http: httpx.Client, url: str) -> bool:
    try:
        return http.get(f"{url}/health").is_success
    except httpx.TransportError:
        return False
