"""Runs math-verify in a process that can be killed: its own time-outs use signals, which fail in threads.

The worker is this file run as a script. A multiprocessing pool would either fork a process that has threads or run the
user's main script again.
"""

import atexit
import json
import select
import subprocess
import sys
import threading
from functools import lru_cache

TIME_LIMIT_S = 2.5
MEMORY_LIMIT_BYTES = 2 << 30


class _Worker:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[str] | None = None
        atexit.register(self._stop)

    def equal(self, answer: str, gold: str) -> bool | None:
        with self._lock:
            process = self._process if self._process and self._process.poll() is None else self._start()
            assert process.stdin and process.stdout
            print(json.dumps([answer, gold]), file=process.stdin, flush=True)
            answered, _, _ = select.select([process.stdout], [], [], TIME_LIMIT_S)
            if answered and (line := process.stdout.readline()):
                return bool(json.loads(line))
            self._stop()
            return None

    def _start(self) -> subprocess.Popen[str]:
        from mshep_rl.errors import RewardError

        self._stop()
        command = [sys.executable, __file__]
        self._process = process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        assert process.stdout
        if not process.stdout.readline():
            raise RewardError("the symbolic grader did not start; its error is printed above")
        return process

    def _stop(self) -> None:
        if self._process:
            with self._process as process:
                process.kill()
            self._process = None


_WORKER = _Worker()


@lru_cache(maxsize=100_000)
def symbolically_equal(answer: str, gold: str) -> bool | None:
    """None if the comparison passed the time or memory limit."""
    return _WORKER.equal(answer, gold)


def _serve() -> None:
    import logging
    import resource
    import signal

    from math_verify import LatexExtractionConfig, parse, verify

    def equal(answer: str, gold: str) -> bool:
        # Only the LaTeX parser runs: the one for plain expressions hands the text to `eval`.
        golds, answers = (
            parse(f"\\boxed{{{text}}}", [LatexExtractionConfig()], extraction_mode="first_match", parsing_timeout=None)
            for text in (gold, answer)
        )
        return bool(verify(golds, answers, timeout_seconds=None))

    logging.disable(logging.WARNING)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_LIMIT_BYTES, MEMORY_LIMIT_BYTES))
    print(json.dumps(equal("x + x", "2x")), flush=True)  # Warms the parser up, and says that the worker is ready.
    for line in sys.stdin:
        signal.alarm(int(TIME_LIMIT_S) + 2)  # Ends this process even if its parent has died meanwhile.
        print(json.dumps(equal(*json.loads(line))), flush=True)
        signal.alarm(0)


if __name__ == "__main__":
    _serve()
