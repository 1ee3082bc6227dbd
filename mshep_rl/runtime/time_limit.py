"""Gives each call of a user's function a time limit.

A call from the main thread stays there, since the function may use signals, as math-verify does. A signal of ours
interrupts it. No other thread can be interrupted while it waits, so a call from one runs in a helper thread, which can
be left behind. If neither is possible, because compiled code never returns, the process ends with a traceback.
"""

import ctypes
import faulthandler
import logging
import os
import signal
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache, partial
from queue import SimpleQueue
from typing import Any

from mshep_rl.errors import ConfigError, RewardError

logger = logging.getLogger(__name__)

VARIABLE = "MSHEP_FUNCTION_TIMEOUT"
DEFAULT_S = 600.0
LONGEST_S = 1e6
"""A socket cannot wait much longer than this."""
STALLED_S = 10.0
"""A call that has taken so long is named in the log, and in a server's /health."""
GRACE_S = 30.0
"""How long past its limit a call may resist being stopped, before the process ends."""
_TICK_S = 0.25
_STDERR = 2
_SIGNAL = signal.SIGVTALRM  # SIGALRM is left to the user's own time-outs.


class TimedOut(RewardError):
    """A user's function did not return in time. It is no `UserCodeError`, because some callers go on after those."""


class _Stop(BaseException):
    """Is raised inside the function, whose own `except Exception` must not catch it."""


@dataclass(eq=False)
class Call:
    """A call that is under way."""

    name: str
    limit: float
    on_main_thread: bool
    started: float = field(default_factory=time.monotonic)
    paused_at: float | None = None
    signals: int = 0
    """How often the watchdog has tried to interrupt it."""
    was_stopped: bool = False

    @property
    def seconds(self) -> float:
        return (self.paused_at or time.monotonic()) - self.started

    @property
    def is_overdue(self) -> bool:
        return self.seconds > self.limit


class _OfThisThread(threading.local):
    call: Call | None = None
    """The innermost call that runs in this thread."""
    helper: "_Helper | None" = None


_this_thread = _OfThisThread()


def limit() -> float:
    """Returns the seconds that one call may take."""
    text = os.environ.get(VARIABLE)
    with suppress(ValueError):
        if 0 < (seconds := float(text or DEFAULT_S)) <= LONGEST_S:
            return seconds
    raise ConfigError(f"{VARIABLE} must be a number of seconds, above 0 and up to {LONGEST_S:.0f}, not {text!r}")


def call(name: str, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    """Returns what the function returns, or raises `TimedOut`. An iterator is read within the limit, into a list."""
    own = Call(name, limit(), on_main_thread=threading.current_thread() is threading.main_thread())
    work, watchdog = partial(_run, own, partial(function, *arguments, **keywords)), _watchdog()
    watchdog.add(own)
    try:
        with paused():  # If a labeller calls a checker that hangs, it is the checker that must be named.
            result = _on_main_thread(own, work) if own.on_main_thread else _in_helper(own, work)
    except (Exception, _Stop):
        if not own.was_stopped:
            raise
    finally:
        watchdog.calls.discard(own)
    if own.was_stopped:  # Even if it caught that and returned, what it returned is no answer.
        raise TimedOut(f"it did not return within {own.limit:g} s. If it needs longer, set {VARIABLE}")
    return result


@contextmanager
def paused() -> Iterator[None]:
    """Stops the clock of the function that has called us, for work of ours that may rightly take long."""
    own = _this_thread.call
    if own is None or own.paused_at:
        yield
        return
    own.paused_at = time.monotonic()
    try:
        yield
    finally:
        own.started += time.monotonic() - own.paused_at
        own.paused_at = None


def stalled() -> Call | None:
    """Returns the longest call in this process, if it has taken more than `STALLED_S`."""
    slow = [own for own in _watchdog().calls.copy() if own.seconds > STALLED_S]
    return max(slow, key=lambda own: own.seconds, default=None)


def _run(own: Call, function: Callable[[], Any]) -> Any:
    outer, _this_thread.call = _this_thread.call, own
    try:
        result = function()
        return list(result) if isinstance(result, Iterator) else result
    finally:
        _this_thread.call = outer


def _on_main_thread(own: Call, work: Callable[[], Any]) -> Any:
    """A regular expression or a huge power keeps the watchdog from running, so the kernel sends the signal too."""
    _handle_the_signal()
    interval = min(own.limit, STALLED_S)
    before = signal.setitimer(signal.ITIMER_VIRTUAL, interval, interval)
    try:
        return work()
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, *before)


@cache
def _handle_the_signal() -> None:
    def stop_if_overdue(*_: object) -> None:
        if (own := _this_thread.call) and own.is_overdue:
            own.was_stopped = True
            raise _Stop

    signal.signal(_SIGNAL, stop_if_overdue)


def _in_helper(own: Call, work: Callable[[], Any]) -> Any:
    helper = _this_thread.helper = _this_thread.helper or _Helper()
    result: Future[Any] = Future()
    done = threading.Event()
    result.add_done_callback(lambda _: done.set())
    helper.tasks.put((work, result))
    while not done.wait(_TICK_S):
        if own.is_overdue:
            own.was_stopped, _this_thread.helper = True, None
            helper.stop()
            return None
    return result.result()


class _Helper:
    """A thread that makes all the calls of one other thread, so a function may keep what is bound to a thread."""

    def __init__(self) -> None:
        self.tasks: SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._work, args=(self.tasks,), daemon=True)
        self._thread.start()
        weakref.finalize(self, self.tasks.put, None)

    def stop(self) -> None:
        """Ends the call at its next line of Python, so that an endless loop does not go on using a core."""
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(self._thread.ident or 0), ctypes.py_object(_Stop))

    @staticmethod
    def _work(tasks: "SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None]") -> None:
        with suppress(_Stop):
            while task := tasks.get():
                work, result = task
                try:
                    result.set_result(work())
                except BaseException as error:
                    result.set_exception(error)


class _Watchdog:
    """A thread that names slow calls, interrupts the main thread, and ends the process as the last resort."""

    def __init__(self) -> None:
        self.calls: set[Call] = set()
        self._named: set[str] = set()
        self._lock, self._is_armed = threading.Lock(), False
        threading.Thread(target=self._watch, daemon=True).start()

    def add(self, own: Call) -> None:
        self.calls.add(own)
        if not own.on_main_thread:
            with self._lock:
                if not self._is_armed:
                    self._arm(own.limit)

    def _arm(self, seconds: float) -> None:
        """faulthandler's timer runs even while compiled code holds the GIL. Each tick of ours puts it off again."""
        faulthandler.dump_traceback_later(seconds + GRACE_S, exit=True, file=_STDERR)
        self._is_armed = True

    def _watch(self) -> None:
        while True:
            time.sleep(_TICK_S)
            with self._lock:
                if limits := [own.limit for own in self.calls.copy() if not own.on_main_thread]:
                    self._arm(max(limits))
                elif self._is_armed:
                    faulthandler.cancel_dump_traceback_later()
                    self._is_armed = False
            for own in self.calls.copy():
                if own.seconds > STALLED_S and own.name not in self._named:
                    self._named.add(own.name)
                    logger.info("A call of %s has taken %.0f s. It may take %g s.", own.name, own.seconds, own.limit)
                if own.on_main_thread and own.is_overdue and not own.paused_at:
                    self._interrupt(own)

    def _interrupt(self, own: Call) -> None:
        if own.signals * _TICK_S > GRACE_S:
            logger.error("%s did not return within %g s (%s), and cannot be stopped.", own.name, own.limit, VARIABLE)
            faulthandler.dump_traceback(_STDERR)
            os._exit(1)
        own.signals += 1
        signal.pthread_kill(threading.main_thread().ident or 0, _SIGNAL)


_watchdogs: dict[int, _Watchdog] = {}
_starting = threading.Lock()


def _watchdog() -> _Watchdog:
    """A forked process has none of its parent's threads, so each process has a watchdog of its own."""
    if (process := os.getpid()) not in _watchdogs:
        with _starting:
            _watchdogs[process] = _watchdogs.get(process) or _Watchdog()
    return _watchdogs[process]
