"""Runs `mshep serve` for the length of a `with` block, and starts it again if it dies."""

import logging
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
PAUSE_S = 10
"""Between two tries to start a server again."""
_POLL_S = 0.2


def serve_command(folder: str | Path, host: str, port: int | str) -> list[str]:
    return ["-m", "mshep_rl", "serve", str(folder), "--host", host, "--port", str(port)]


def dtype_flags(cpu_dtype: CpuDtype) -> list[str]:
    return [] if cpu_dtype == "float32" else ["--cpu-dtype", cpu_dtype]


@contextmanager
def served(
    folder: str | Path,
    log: Path,
    host: str = LOOPBACK,
    port: int = 0,
    flags: Sequence[str] = (),
    token: str = "",
) -> Iterator[str]:
    """Yields the server's URL once it answers. Port 0 is any free one. `token` replaces the environment's."""
    keeper = _Keeper(folder, log, host, free_port(host, port), flags, token)
    keeper.start()
    try:
        keeper.first_start.result()
        yield keeper.url
    finally:
        keeper.stop.set()
        keeper.join()


class _Keeper(threading.Thread):
    """Owns the server's process. A server that dies comes back at the same URL, while its clients retry."""

    def __init__(self, folder: str | Path, log: Path, host: str, port: int, flags: Sequence[str], token: str) -> None:
        super().__init__(daemon=True)
        self._command, self._log = [*serve_command(folder, host, port), *flags], log
        self._variables = {TOKEN_VARIABLE: token} if token else {}
        self._title = f"reward server for {folder}"
        self.url = str(httpx.URL(scheme="http", host=host, port=port))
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
        with (
            supervised(self._command, self._log, env=self._variables) as process,
            httpx.Client(trust_env=False) as http,
        ):
            while not _answers(http, self.url):
                if process.poll() is not None or time.monotonic() > started + START_LIMIT_S:
                    raise RunError(f"the {self._title} did not start:\n{log_tail(self._log)}")
                if self.stop.wait(_POLL_S):
                    return
            if self.first_start.done():
                logger.warning("The %s is back, after %.0f s.", self._title, time.monotonic() - started)
            else:
                self.first_start.set_result(None)
            while not self.stop.wait(_POLL_S):
                if (status := process.poll()) is not None:
                    logger.warning(
                        "The %s ended with status %d (see %s). It is starting again, and training waits for it.",
                        *(self._title, status, self._log),
                    )
                    return


def _answers(http: httpx.Client, url: str) -> bool:
    try:
        return http.get(f"{url}/health").is_success
    except httpx.TransportError:
        return False
