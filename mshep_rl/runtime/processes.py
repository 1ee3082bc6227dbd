"""Child processes that never outlive their owner, their logs, and the ranks of a training under torchrun."""

import io
import os
import re
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import psutil

from mshep_rl.runtime import credentials

GRACE_S = 10
"""How long a child has to end after SIGTERM, before it is killed."""
NO_PROGRESS_BARS = {"HF_HUB_DISABLE_PROGRESS_BARS": "1", "HF_DATASETS_DISABLE_PROGRESS_BARS": "1"}
"""The variables that turn off the progress bars of the hub's client, transformers and datasets."""

_END_WITH_THE_OWNER = """
import ctypes, os, signal, sys
PR_SET_PDEATHSIG = 1
ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, int(signal.SIGTERM))
if os.getppid() == int(sys.argv[1]):
    os.execv(sys.argv[2], sys.argv[2:])
"""
"""A program that asks Linux for SIGTERM if its owner is killed outright, and then becomes the child's command.

`preexec_fn` could ask too, but can deadlock in a process that has threads.
"""
_LAST_LINES_S = 2
"""How long to wait for the end of a child's output. An orphan of the child may keep it open."""
_TERMINAL_ESCAPE = re.compile(r"\x1b\[[\d;?]*[A-Za-z]")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


@contextmanager
def supervised(
    arguments: Sequence[str], log: Path, *, env: Mapping[str, str] | None = None, cwd: Path | None = None
) -> Iterator[subprocess.Popen[bytes]]:
    """Runs `python ARGUMENTS` and appends its output to `log`. After the block, it and all that it started have ended.

    The child gets a session of its own. That marks its descendants even once they are orphans, and keeps the
    terminal's Ctrl-C for the owner, who then ends things in order.
    """
    command = [sys.executable, *arguments]
    if sys.platform == "linux":
        command = [sys.executable, "-I", "-S", "-c", _END_WITH_THE_OWNER, str(os.getpid()), *command]
    variables = {**os.environ, **NO_PROGRESS_BARS, "PYTHONUNBUFFERED": "1", **(env or {})}
    process = _LoggedProcess(command, log, variables, cwd)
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
            process.copier.join(_LAST_LINES_S)


class _LoggedProcess(subprocess.Popen[bytes]):
    """A process whose output a thread copies to its log. Once it is seen to have ended, the log has its last lines."""

    def __init__(self, command: Sequence[str], log: Path, variables: Mapping[str, str], cwd: Path | None) -> None:
        secrets = credentials.known_secrets(variables)
        file = log.open("ab", buffering=0)  # The copier closes it.
        try:
            super().__init__(
                command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env=variables,
                cwd=cwd,
                start_new_session=True,
            )
        except BaseException:
            file.close()
            raise
        self._has_waited_for_log = False
        self.copier = threading.Thread(target=_copy_as_plain_text, args=(self.stdout, file, secrets), daemon=True)
        self.copier.start()

    def poll(self) -> int | None:
        status = super().poll()
        if status is not None:
            self._wait_for_log()
        return status

    def wait(self, timeout: float | None = None) -> int:
        status = super().wait(timeout)
        self._wait_for_log()
        return status

    def _wait_for_log(self) -> None:
        if not self._has_waited_for_log:
            self._has_waited_for_log = True
            self.copier.join(_LAST_LINES_S)


def _copy_as_plain_text(output: IO[bytes], log: IO[bytes], secrets: Collection[str]) -> None:
    """Copies each line as it comes, without secrets or escape codes, and closes both files once the output ends."""
    with io.TextIOWrapper(output, encoding="utf-8", errors="replace") as lines, log:
        for line in lines:  # A carriage return ends a line too.
            redacted = credentials.redact(_TERMINAL_ESCAPE.sub("", line), secrets)
            plain = _CONTROL_CHARACTER.sub(lambda char: repr(char[0])[1:-1], redacted)
            with suppress(OSError):  # On a full disk the output must still be read, or the child would block.
                log.write(plain.encode())


def _family(session: int) -> list[psutil.Process]:
    """Returns the members of a session that we opened, and their descendants in sessions of their own."""
    found = set()
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if os.getsid(process.pid) == session:
                found.update([process, *process.children(recursive=True)])
    return list(found)


def log_tail(log: Path, lines: int = 12) -> str:
    """Returns the end of a log, to quote in an error."""
    not_blank = [line for line in log.read_text(encoding="utf-8", errors="replace").splitlines() if line.strip()]
    return "\n".join(not_blank[-lines:]) + f"\n(all of it is in {log})"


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
    """Returns `port` if a server can listen there, and otherwise raises OSError. Port 0 stands for any free one."""
    with socket.create_server((host, port), family=address_family(host)) as probe:
        return int(probe.getsockname()[1])


def address_family(host: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in host else socket.AF_INET


def torchrun(count: int, port: int | str | None = None) -> list[str]:
    """Returns Python's arguments for running a module in `count` ranks that meet on loopback."""
    rendezvous = f"--master-addr 127.0.0.1 --master-port {port or free_port()}"
    return f"-m torch.distributed.run --nproc-per-node {count} {rendezvous}".split()


def ranks() -> int:
    """Returns the number of processes that torchrun has started for this training, or 1 without torchrun."""
    return int(os.environ.get("WORLD_SIZE", 1))


def is_first_rank() -> bool:
    return int(os.environ.get("RANK", 0)) == 0
