"""The pool of worker processes in which SymPy compares expressions.

math-verify's own time-outs use signals, which fail in threads. A multiprocessing pool would either fork a process that
has threads, or run the user's main script again.
"""

import atexit
import json
import os
import queue
import signal
import sys
from contextlib import suppress
from pathlib import Path
from subprocess import PIPE, Popen

from mshep_rl.errors import RewardError
from mshep_rl.grading.arithmetic import TooCostly

TIME_LIMIT_S = 1.5
"""The processor time for one verdict. Unlike the time on the clock, it does not run out sooner on a busy machine."""
WORKERS = 4
"""The largest number of workers. One more is started only when all are busy."""

_idle: "queue.LifoQueue[Popen[str] | None]"
"""The idle workers. None stands for one that has yet to be started."""


class Symbolic:
    """The comparisons behind one verdict, which share one time limit."""

    def __init__(self) -> None:
        self.used = False
        self._seconds_left = TIME_LIMIT_S

    def __call__(self, answer: str, gold: str) -> bool:
        return bool(self._ask(answer, gold))

    def value(self, expression: str, point: dict[str, float]) -> complex | None:
        """Returns the expression's value where each letter has the number that `point` gives it, or None."""
        parts = self._ask(expression, point)
        return complex(*parts) if isinstance(parts, list) else None

    def _ask(self, answer: str, gold: str | dict[str, float]) -> bool | list[float]:
        """Sends one request to an idle worker, and returns its reply. Past a limit, it raises TooCostly."""
        self.used = True
        pool = _idle
        reply = ""
        worker = pool.get()
        try:
            if worker is None or worker.poll() is not None:
                _stop(worker)
                worker = _start()
            assert worker.stdin and worker.stdout
            with suppress(BrokenPipeError):
                print(json.dumps([answer, gold, self._seconds_left]), file=worker.stdin, flush=True)
                reply = worker.stdout.readline()
        finally:
            if not reply:  # After Ctrl-C, its late reply would be taken for the next one's.
                _stop(worker)
            pool.put(worker if reply else None)
        verdict, seconds = json.loads(reply or "null") or (None, TIME_LIMIT_S)
        self._seconds_left -= seconds
        if verdict is None or self._seconds_left <= 0:
            raise TooCostly
        return verdict


def _start() -> Popen[str]:
    script = str(Path(__file__).with_name("sympy_worker.py"))
    env = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}
    worker = Popen([sys.executable, script], stdin=PIPE, stdout=PIPE, text=True, env=env, start_new_session=True)
    assert worker.stdout
    if not worker.stdout.readline():
        _stop(worker)
        raise RewardError("the symbolic grader did not start; its error is printed above")
    return worker


def _stop(worker: Popen[str] | None) -> None:
    if worker:
        with suppress(BrokenPipeError), worker:
            if worker.returncode is None:
                os.killpg(worker.pid, signal.SIGKILL)


@atexit.register
def _stop_all() -> None:
    while not _idle.empty():
        _stop(_idle.get())


def _new_pool() -> None:
    global _idle
    _idle = queue.LifoQueue()
    for _ in range(WORKERS):
        _idle.put(None)


_new_pool()
os.register_at_fork(after_in_child=_new_pool)  # A forked child that shared our pipes would read our verdicts.
