"""Starts child processes so that none outlives its owner, whether that ends by success, error or signal.

Writes a child process's output to its log as plain text, with no secrets.
"""

import io
import os
import re
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

import psutil

from mshep_rl.runtime import credentials
from mshep_rl.runtime.credentials import redact

GRACE_S = 10
_END_WITH_THE_OWNER = """
import ctypes, os, signal, sys
PR_SET_PDEATHSIG = 1
ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, int(signal.SIGTERM))
if os.getppid() == int(sys.argv[1]):
    os.execv(sys.argv[2], sys.argv[2:])
"""
"""Asks Linux for SIGTERM if the owner is killed outright, then becomes the command.

`preexec_fn` could ask too, but can deadlock in a process that has threads.
"""
_LAST_LINES_S = 2
"""How long to wait for the end of a child's output. An orphan of the child may keep it open."""


class _Child(subprocess.Popen[bytes]):
    """A process whose output a thread copies to its log. Once it is seen to have ended, the log has its last lines."""

    copier: threading.Thread | None = None

    def poll(self) -> int | None:
        if (status := super().poll()) is not None:
            self._finish_the_log()
        return status

    def wait(self, timeout: float | None = None) -> int:
        status = super().wait(timeout)
        self._finish_the_log()
        return status

    def _finish_the_log(self) -> None:
        copier, self.copier = self.copier, None
        if copier:
            copier.join(_LAST_LINES_S)


@contextmanager
def supervised(
    arguments: Sequence[str], log: Path, *, env: Mapping[str, str] | None = None, cwd: Path | None = None
) -> Iterator[subprocess.Popen[bytes]]:
    """Runs `python ARGUMENTS` and appends its output to `log`. On leaving, it and all that it started have ended.

    The child gets a session of its own. That marks its descendants even once they are orphans, and keeps the
    terminal's Ctrl-C for the owner, who then ends things in order.
    """
    command = [sys.executable, *arguments]
    if sys.platform == "linux":
        command = [sys.executable, "-I", "-S", "-c", _END_WITH_THE_OWNER, str(os.getpid()), *command]
    variables = {**os.environ, **NO_PROGRESS_BARS, "PYTHONUNBUFFERED": "1", **(env or {})}
    secrets = credentials.known_secrets(variables)
    with ExitStack() as on_failure:
        file = on_failure.enter_context(log.open("ab", buffering=0))
        process = _Child(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=variables,
            cwd=cwd,
            start_new_session=True,
        )
        on_failure.pop_all()  # The copier closes the log.
    copier = threading.Thread(target=copy_as_plain_text, args=(process.stdout, file, secrets), daemon=True)
    copier.start()
    process.copier = copier
    try:
        yield process
    finally:
        family = _family(process.pid)
        try:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(GRACE_S)
        finally:  # A second Ctrl-C only skips the wait.
            kill([*family, *_family(process.pid)])
            process.wait()
            copier.join(_LAST_LINES_S)


def kill(processes: Sequence[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    # Orphans stay zombies where no init reaps them, as in many containers, so this wait must be short.
    psutil.wait_procs([process for process in processes if process.pid != os.getpid()], timeout=1)


def interrupt_on_termination() -> None:
    """Makes SIGTERM and SIGHUP unwind the stack as Ctrl-C does, so that clean-up runs. `nohup` keeps its effect."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal.signal(signal.SIGHUP, signal.default_int_handler)


def free_port(host: str = "127.0.0.1", port: int = 0) -> int:
    with socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
        return int(probe.getsockname()[1])


def torchrun(count: int, port: int | str | None = None) -> list[str]:
    """Python's arguments for running a module in `count` ranks that meet on loopback."""
    meeting = f"--master-addr 127.0.0.1 --master-port {port or free_port()}"
    return f"-m torch.distributed.run --nproc-per-node {count} {meeting}".split()


def ranks() -> int:
    """How many processes torchrun has started for this training."""
    return int(os.environ.get("WORLD_SIZE", 1))


def is_first_rank() -> bool:
    return int(os.environ.get("RANK", 0)) == 0


def log_tail(log: Path, lines: int = 12) -> str:
    """Returns the end of a log, to quote in an error."""
    text = log.read_text(encoding="utf-8", errors="replace")
    return "\n".join([line for line in text.splitlines() if line.strip()][-lines:]) + f"\n(all of it is in {log})"


def _family(session: int) -> list[psutil.Process]:
    """The members of a session that we opened, and their descendants in sessions of their own."""
    found = set()
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if os.getsid(process.pid) == session:
                found.update([process, *process.children(recursive=True)])
    return list(found)


NO_PROGRESS_BARS = {"HF_HUB_DISABLE_PROGRESS_BARS": "1", "HF_DATASETS_DISABLE_PROGRESS_BARS": "1"}
"""transformers follows the first of these too."""

_COLOUR_OR_MOVE = re.compile(r"\x1b\[[\d;?]*[A-Za-z]")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def copy_as_plain_text(output: IO[bytes], log: IO[bytes], secrets: Collection[str]) -> None:
    """Copies each line as it comes, and closes both files once the output ends. A carriage return ends a line too."""
    with io.TextIOWrapper(output, encoding="utf-8", errors="replace") as lines, log:
        for line in lines:
            plain = _CONTROL.sub(lambda char: repr(char[0])[1:-1], redact(_COLOUR_OR_MOVE.sub("", line), secrets))
            with suppress(OSError):  # On a full disk the output must still be read, or the child would block.
                log.write(plain.encode())
