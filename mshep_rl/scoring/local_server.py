"""Runs `mshep serve` for the length of a `with` block."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import httpx

from mshep_rl.errors import RunError
from mshep_rl.models import CpuDtype
from mshep_rl.processes import free_port, log_tail, supervised

LOOPBACK = "127.0.0.1"
START_LIMIT_S = 900


def serve_command(folder: str | Path, host: str, port: int | str) -> list[str]:
    return ["-m", "mshep_rl", "serve", str(folder), "--host", host, "--port", str(port)]


def dtype_flags(cpu_dtype: CpuDtype) -> list[str]:
    return [] if cpu_dtype == "float32" else ["--cpu-dtype", cpu_dtype]


@contextmanager
def served(
    folder: str | Path, log: Path, host: str = LOOPBACK, port: int = 0, flags: Sequence[str] = ()
) -> Iterator[str]:
    """Yields the server's URL once it answers. Port 0 is any free one."""
    port = free_port(host, port)
    url = str(httpx.URL(scheme="http", host=host, port=port))
    with supervised([*serve_command(folder, host, port), *flags], log) as process:
        deadline = time.monotonic() + START_LIMIT_S
        with httpx.Client(trust_env=False) as http:
            while not _answers(http, url):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RunError(f"the reward server for {folder} did not start:\n{log_tail(log)}")
                time.sleep(0.2)
        yield url


def _answers(http: httpx.Client, url: str) -> bool:
    try:
        return http.get(f"{url}/health").is_success
    except httpx.TransportError:
        return False
