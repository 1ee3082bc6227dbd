"""Starts `mshep run` as a user does, and watches the processes that it starts."""

import signal
import subprocess
import sys
from contextlib import contextmanager, suppress

import psutil

from mshep_rl.runtime.processes import kill
from tests.helpers import alive, wait_until


class Command:
    """A running command, and every process that it has been seen to start."""

    def __init__(self, process, logs):
        self.process, self.seen, self._logs = process, set(), logs

    def running(self):
        with suppress(psutil.NoSuchProcess):
            self.seen.update(psutil.Process(self.process.pid).children(recursive=True))
        return self.process.poll() is None

    def wait_for(self, path):
        wait_until(lambda: not self.running() or path.exists(), 600)
        assert self.running(), self.stderr

    def finish(self):
        """Returns the exit status, once nothing of the run is left."""
        wait_until(lambda: not self.running(), 600)
        assert [process for process in self.seen if alive(process)] == []
        return self.process.returncode

    stdout = property(lambda self: (self._logs / "stdout").read_text())
    stderr = property(lambda self: (self._logs / "stderr").read_text())


@contextmanager
def mshep_run(line, out):
    command = [sys.executable, "-m", "mshep_rl", "run", *line.split(), "--out", out]
    with (out.parent / "stdout").open("w") as stdout, (out.parent / "stderr").open("w") as stderr:
        process = subprocess.Popen(
            command, stdout=stdout, stderr=stderr, start_new_session=True, preexec_fn=hear_sigint
        )
    run = Command(process, out.parent)
    try:
        yield run
    finally:
        process.kill()
        process.wait()
        kill(list(run.seen))


def hear_sigint():
    """Restores SIGINT, which is ignored if a shell started the tests in the background."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def finish_times(out):
    return {path.parent.name: path.stat().st_mtime_ns for path in out.glob("*/stage.json")}
