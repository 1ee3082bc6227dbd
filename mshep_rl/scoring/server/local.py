"""A reward server in a child process, which runs for the length of a `with` block and is restarted if it dies."""

import logging
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, field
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
    """Runs `mshep serve` on a scorer with further `flags`, and yields its URL once it answers.

    Its output is appended to `log`. Port 0 is any free one, and `token` takes the place of the environment's.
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
    thread = threading.Thread(target=keeper.run, daemon=True)
    thread.start()
    try:
        keeper.first_start.result()
        yield url
    finally:
        keeper.stop.set()
        thread.join()


def serve_command(folder: str | Path, host: str, port: int | str) -> list[str]:
    """Returns Python's arguments for running `mshep serve`."""
    return ["-m", "mshep_rl", "serve", str(folder), "--host", host, "--port", str(port)]


def dtype_flags(cpu_dtype: CpuDtype) -> list[str]:
    """Returns the options with which `mshep serve` computes in this type on a CPU."""
    return [] if cpu_dtype == "float32" else ["--cpu-dtype", cpu_dtype]


@dataclass
class _Keeper:
    """The owner of the server's process. A server that dies comes back at the same URL, while its clients retry."""

    title: str
    command: list[str]
    variables: dict[str, str]
    url: str
    log: Path
    first_start: Future[None] = field(default_factory=Future)
    stop: threading.Event = field(default_factory=threading.Event)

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
        with supervised(self.command, self.log, env=self.variables) as process, httpx.Client(trust_env=False) as http:
            while not _answers(http, self.url):
                if process.poll() is not None or time.monotonic() > started + START_LIMIT_S:
                    raise RunError(f"the {self.title} did not start:\n{log_tail(self.log)}")
                if self.stop.wait(_POLL_S):
                    return
            if self.first_start.done():
                logger.warning("The %s is back, after %.0f s.", self.title, time.monotonic() - started)
            else:
                self.first_start.set_result(None)
            while not self.stop.wait(_POLL_S):
                if process.poll() is not None:
                    logger.warning(
                        f"The {self.title} ended with status {process.returncode} (see {self.log}). "
                        "It is starting again, and training waits for it."
                    )
                    return


def _answers(http: httpx.Client, url: str) -> bool:
    try:
        return http.get(f"{url}/health").is_success
    except httpx.TransportError:
        return False
