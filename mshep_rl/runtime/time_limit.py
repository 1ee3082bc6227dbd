"""The time limit on each call of a user's function.

How a call is stopped depends on the thread that makes it:

- A call from the main thread stays there, since the function may use signals, as math-verify does. A signal of ours
  interrupts it.
- No other thread can be interrupted while it waits, so its calls run in a helper thread, which can be left behind.
- If neither works, because compiled code never returns, a watchdog ends the process with a traceback.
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
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from queue import SimpleQueue
from typing import Any

from mshep_rl.errors import ConfigError, RewardError

logger = logging.getLogger(__name__)

VARIABLE = "MSHEP_FUNCTION_TIMEOUT"
"""The environment variable that holds the limit, in seconds."""
DEFAULT_S = 600.0
LONGEST_S = 1e6
"""The highest limit that is allowed. A socket cannot wait much longer than this."""
STALLED_S = 10.0
"""A call that has taken this long is named in the log, and in a server's /health."""
GRACE_S = 30.0
"""How long past its limit a call may resist being stopped, before the process ends."""
_TICK_S = 0.25
_STDERR = 2
_SIGNAL = signal.SIGVTALRM  # SIGALRM is left to the user's own time-outs.

_Work = Callable[[], object]
_Task = tuple[_Work, Future[object]]


class TimedOut(RewardError):
    """A user's function did not return in time. It is no `UserCodeError`, because some callers go on after those."""


class _Stop(BaseException):
    """The exception that is raised inside an overdue function, whose own `except Exception` must not catch it."""


@dataclass(eq=False)
class Call:
    """A call that is under way."""

    name: str
    limit: float
    on_main_thread: bool
    started_at: float = field(default_factory=time.monotonic)
    paused_at: float | None = None
    signals: int = 0
    """How often the watchdog has tried to interrupt it."""
    was_stopped: bool = False

    @property
    def seconds(self) -> float:
        """The time that it has taken, less its pauses."""
        return (self.paused_at or time.monotonic()) - self.started_at

    @property
    def is_overdue(self) -> bool:
        return self.seconds > self.limit

    def timed_out(self) -> TimedOut:
        return TimedOut(f"it did not return within {self.limit:g} s. If it needs longer, set {VARIABLE}")


class _ThreadState(threading.local):
    call: Call | None = None
    """The innermost call that runs in this thread."""
    helper: "_Helper | None" = None


_this_thread = _ThreadState()


def call(name: str, function: Callable[..., Any], /, *arguments: object, **keywords: object) -> Any:
    """Returns what the function returns, or raises `TimedOut`. An iterator is read within the limit, into a list."""
    current = Call(name, limit(), on_main_thread=threading.current_thread() is threading.main_thread())

    def work() -> object:
        outer = _this_thread.call
        _this_thread.call = current
        try:
            returned = function(*arguments, **keywords)
            return list(returned) if isinstance(returned, Iterator) else returned
        finally:
            _this_thread.call = outer

    run = _run_on_main_thread if current.on_main_thread else _run_in_helper
    watchdog = _watchdog()
    watchdog.add(current)
    try:
        with paused():  # If a labeller calls a checker that hangs, it is the checker that must be named.
            result = run(current, work)
    except (Exception, _Stop):
        if not current.was_stopped:
            raise
    finally:
        watchdog.calls.discard(current)
    if current.was_stopped:  # Even if the function caught `_Stop` and returned, what it returned is no answer.
        raise current.timed_out()
    return result


@contextmanager
def watched(name: str) -> Iterator[Call]:
    """Has the watchdog time a call on an event loop. It is for another thread to see that the call is overdue."""
    current = Call(name, limit(), on_main_thread=False)
    _watchdog().add(current)
    try:
        yield current
    finally:
        forget(current)


def forget(abandoned: Call) -> None:
    """Takes a call out of the watchdog's care."""
    _watchdog().calls.discard(abandoned)


def limit() -> float:
    """Returns the seconds that one call may take."""
    text = os.environ.get(VARIABLE)
    with suppress(ValueError):
        seconds = float(text or DEFAULT_S)
        if 0 < seconds <= LONGEST_S:
            return seconds
    raise ConfigError(f"{VARIABLE} must be a number of seconds, above 0 and up to {LONGEST_S:.0f}, not {text!r}")


@contextmanager
def paused() -> Iterator[None]:
    """Stops the clock of the user's function that has called us, for work of ours that may rightly take long."""
    current = _this_thread.call
    if current is None or current.paused_at:
        yield
        return
    current.paused_at = time.monotonic()
    try:
        yield
    finally:
        current.started_at += time.monotonic() - current.paused_at
        current.paused_at = None


def stalled() -> Call | None:
    """Returns the longest call in this process, if it has taken more than `STALLED_S`."""
    slow = [running for running in _watchdog().calls.copy() if running.seconds > STALLED_S]
    return max(slow, key=lambda running: running.seconds, default=None)


def _run_on_main_thread(current: Call, work: _Work) -> object:
    _install_signal_handler()
    # A regular expression or a huge power keeps the watchdog from running, so the kernel sends the signal too.
    interval = min(current.limit, STALLED_S)
    earlier_timer = signal.setitimer(signal.ITIMER_VIRTUAL, interval, interval)
    try:
        return work()
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, *earlier_timer)


@cache
def _install_signal_handler() -> None:
    def stop_if_overdue(*_: object) -> None:
        current = _this_thread.call
        if current and current.is_overdue:
            current.was_stopped = True
            raise _Stop

    signal.signal(_SIGNAL, stop_if_overdue)


def _run_in_helper(current: Call, work: _Work) -> object:
    helper = _this_thread.helper = _this_thread.helper or _Helper()
    result: Future[object] = Future()
    helper.tasks.put((work, result))
    while not wait([result], _TICK_S).done:
        if current.is_overdue:
            current.was_stopped = True
            _this_thread.helper = None
            helper.stop()
            return None
    return result.result()


class _Helper:
    """A thread that makes all the calls of one other thread, so a function may keep what is bound to a thread."""

    def __init__(self) -> None:
        self.tasks: SimpleQueue[_Task | None] = SimpleQueue()
        # The thread holds no reference to this object, so that it ends once its owner has.
        self._thread = threading.Thread(target=self._work, args=(self.tasks,), daemon=True)
        self._thread.start()
        weakref.finalize(self, self.tasks.put, None)

    def stop(self) -> None:
        """Ends the call at its next line of Python, so that an endless loop does not go on using a core."""
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(self._thread.ident or 0), ctypes.py_object(_Stop))

    @staticmethod
    def _work(tasks: SimpleQueue[_Task | None]) -> None:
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
        self._logged_names: set[str] = set()
        self._timer_lock = threading.Lock()
        self._timer_is_set = False
        threading.Thread(target=self._watch, daemon=True).start()

    def add(self, new: Call) -> None:
        self.calls.add(new)
        if not new.on_main_thread:
            with self._timer_lock:
                if not self._timer_is_set:
                    self._set_exit_timer(new.limit)

    def _watch(self) -> None:
        while True:
            time.sleep(_TICK_S)
            self._postpone_exit()
            for each in self.calls.copy():
                if each.seconds > STALLED_S and each.name not in self._logged_names:
                    self._logged_names.add(each.name)
                    logger.info("A call of %s has taken %.0f s. It may take %g s.", each.name, each.seconds, each.limit)
                if each.on_main_thread and each.is_overdue and not each.paused_at:
                    self._interrupt(each)

    def _set_exit_timer(self, limit_s: float) -> None:
        """Has faulthandler end the process after a while. Its timer runs even while compiled code holds the GIL."""
        faulthandler.dump_traceback_later(limit_s + GRACE_S, exit=True, file=_STDERR)
        self._timer_is_set = True

    def _postpone_exit(self) -> None:
        """Sets the exit timer anew, so that it runs out only if a helper thread keeps this one from running."""
        with self._timer_lock:
            limits = [running.limit for running in self.calls.copy() if not running.on_main_thread]
            if limits:
                self._set_exit_timer(max(limits))
            elif self._timer_is_set:
                faulthandler.cancel_dump_traceback_later()
                self._timer_is_set = False

    def _interrupt(self, late: Call) -> None:
        if late.signals * _TICK_S > GRACE_S:
            logger.error("%s did not return within %g s (%s), and cannot be stopped.", late.name, late.limit, VARIABLE)
            faulthandler.dump_traceback(_STDERR)
            os._exit(1)
        late.signals += 1
        signal.pthread_kill(threading.main_thread().ident or 0, _SIGNAL)


_watchdogs: dict[int, _Watchdog] = {}
_watchdogs_lock = threading.Lock()


def _watchdog() -> _Watchdog:
    """Returns this process's watchdog. A forked process has none of its parent's threads, so it starts its own."""
    process = os.getpid()
    if process not in _watchdogs:
        with _watchdogs_lock:
            if process not in _watchdogs:
                _watchdogs[process] = _Watchdog()
    return _watchdogs[process]
