"""Progress, and its display together with the package's log.

Progress travels as log records, so library code never draws and any front end can listen. `shown` is our front end.
"""

import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from time import monotonic

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn

from mshep_rl.errors import printable
from mshep_rl.runtime.credentials import redact
from mshep_rl.runtime.processes import NO_PROGRESS_BARS, is_first_rank

logger = logging.getLogger(__name__)

PLAIN_INTERVAL_S = 20
"""How often progress is printed where there is no terminal to draw in."""
_FIRST_PLAIN_LINE_S = 3
"""How soon new work is first printed there. By then there is a rate to go by."""


def report(what: str, done: int, total: int, lane: str = "") -> None:
    """Reports how far a piece of work has come. Work that runs side by side reports in different lanes.

    New work in a lane replaces the old. The log record's `progress` holds the four arguments.
    """
    logger.debug("%s: %d of %d", what, done, total, extra={"progress": (what, done, total, lane)})


def close(lane: str) -> None:
    """Removes a lane from the display, whether or not its work has finished."""
    report("", 0, 0, lane)


def counter(what: str, total: int, done: float = 0) -> Callable[[float], None]:
    """Announces a piece of work, and returns the function that adds to its count. Only whole units are reported.

    Adding 0 repeats the count, which tells whoever times the work that its models have loaded.
    """
    reported = None

    def advance(amount: float) -> None:
        nonlocal done, reported
        done += amount
        whole = min(int(done + 1e-6), total)  # Fractions may add up to just under their sum.
        if whole != reported or not amount:
            reported = whole
            report(what, whole, total)

    advance(0)
    return advance


def pass_on_warning(title: str, warning: str, arm: str = "") -> None:
    """Logs a stage's warning after its title. It is not shown if a check, or any stage of this `arm`, has given it."""
    logger.warning("%s: %s", title, warning, extra={"passed_on": (arm, warning)})


@contextmanager
def shown() -> Iterator[Console]:
    """Shows the package's log and progress on standard error or in a notebook, and yields the console that does so."""
    display = _Display()
    if not (display.console.is_terminal or display.console.is_jupyter):
        _turn_off_libraries_bars()
    package_logger = logging.getLogger("mshep_rl")
    level, propagate = package_logger.level, package_logger.propagate
    package_logger.setLevel(logging.DEBUG if is_first_rank() else logging.ERROR)
    package_logger.addHandler(display)
    package_logger.propagate = False
    try:
        yield display.console
    finally:
        display.close()
        package_logger.removeHandler(display)
        package_logger.setLevel(level)
        package_logger.propagate = propagate


@dataclass
class _Lane:
    """The work that is under way in one lane. Times are those of `monotonic`."""

    what: str
    bar: TaskID
    started_at: float
    done_at_start: int
    next_line_at: float
    """When a plain log is next told of it."""

    def status(self, done: int, total: int, now: float) -> str:
        """Returns the count, and the time left once that can be estimated."""
        made = done - self.done_at_start
        spent = now - self.started_at
        # Results come a batch at a time, so the first of them seems to have taken the whole batch's time.
        if made >= total / 100 or (made > 1 and spent >= 60):
            return f"{done}/{total}, {timedelta(seconds=round(spent / made * (total - done)))} left"
        return f"{done}/{total}"


class _Display(logging.Handler):
    """A log handler that prints messages, and draws progress as bars in a terminal and as plain lines elsewhere.

    It prints each warning once, since the checks, each stage and each seed of a run may all find the same thing.
    """

    def __init__(self) -> None:
        super().__init__()
        self.console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
        self._bars = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=20),
            TextColumn("{task.fields[status]}", markup=False),
            console=self.console,
            transient=True,
            redirect_stdout=False,
            disable=not self.console.is_terminal,
        )
        self._lanes: dict[str, _Lane] = {}
        self._warned: set[tuple[str, str]] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if hasattr(record, "progress"):
            self._show_progress(*record.progress)
            return
        message = printable(redact(record.getMessage()))
        if record.levelno < logging.WARNING:
            self.console.print(message)
            return
        arm, warning = getattr(record, "passed_on", ("", record.getMessage()))
        if self._warned.isdisjoint({("", warning), (arm, warning)}):
            self._warned.add((arm, warning))
            self.console.print(f"warning: {message}", style="yellow")

    def close(self) -> None:
        if self._bars.live.is_started:
            self._bars.stop()
        super().close()

    def _show_progress(self, what: str, done: int, total: int, name: str) -> None:
        now = monotonic()
        title = printable(redact(f"{name}: {what}" if name else what))
        if name in self._lanes and self._lanes[name].what != what:
            self._bars.remove_task(self._lanes.pop(name).bar)
        if name in self._lanes:
            lane = self._lanes[name]
            status = lane.status(done, total, now)
            self._bars.update(lane.bar, completed=done, total=total, status=status)
            if done >= total:
                self._bars.remove_task(self._lanes.pop(name).bar)
            elif not self.console.is_terminal and now >= lane.next_line_at:
                lane.next_line_at = now + PLAIN_INTERVAL_S
                self.console.print(f"{title} {status}")
        elif total:
            self._bars.start()
            bar = self._bars.add_task(title, status="")
            self._lanes[name] = _Lane(what, bar, now, done_at_start=done, next_line_at=now + _FIRST_PLAIN_LINE_S)
        if not self._lanes and self._bars.live.is_started:
            self._bars.stop()


def _turn_off_libraries_bars() -> None:
    """Keeps the libraries' own bars from redrawing themselves into a log, unless the user has chosen otherwise."""
    if any(name in os.environ for name in NO_PROGRESS_BARS):
        return
    os.environ.update(NO_PROGRESS_BARS)
    if "huggingface_hub" in sys.modules or "transformers" in sys.modules:  # They read the variables on import.
        from transformers.utils.logging import disable_progress_bar

        disable_progress_bar()
