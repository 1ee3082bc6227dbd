"""Progress travels as log records, so that library code never draws and any front end can listen.

Draws the package's log and progress on standard error, or in a notebook.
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

LOGGER = logging.getLogger("mshep_rl.runtime.progress")


def report(what: str, done: int, total: int, lane: str = "") -> None:
    """Work that runs side by side reports in different lanes. New work in a lane replaces the old."""
    LOGGER.debug("%s: %d of %d", what, done, total, extra={"progress": (what, done, total, lane)})


def close(lane: str) -> None:
    report("", 0, 0, lane)


def counter(what: str, total: int, done: float = 0) -> Callable[[float], None]:
    """Announces a piece of work, and returns the function that adds to its count. Only whole units are reported."""
    reported = None

    def advance(amount: float) -> None:
        nonlocal done, reported
        done += amount
        whole = min(int(done + 1e-6), total)  # Fractions may add up to just under their sum.
        if whole != reported:
            reported = whole
            report(what, whole, total)

    advance(0)
    return advance


PLAIN_INTERVAL_S = 20
"""How often progress is printed where there is no terminal to draw in."""


@dataclass
class _Lane:
    what: str
    bar: TaskID
    started: float
    done_at_start: int
    printed: float


class _Display(logging.Handler):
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

    def emit(self, record: logging.LogRecord) -> None:
        if hasattr(record, "progress"):
            self._advance(*record.progress)
            return
        message = printable(redact(record.getMessage()))
        if record.levelno >= logging.WARNING:
            self.console.print(f"warning: {message}", style="yellow")
        else:
            self.console.print(message)

    def close(self) -> None:
        if self._bars.live.is_started:
            self._bars.stop()
        super().close()

    def _advance(self, what: str, done: int, total: int, name: str) -> None:
        now, lane = monotonic(), self._lanes.get(name)
        title = printable(redact(f"{name}: {what}" if name else what))
        if lane and lane.what != what:
            self._bars.remove_task(self._lanes.pop(name).bar)
        if total and name not in self._lanes:
            self._bars.start()
            # A plain log hears of new work a few seconds in, once there is a rate to go by.
            first_due = now - PLAIN_INTERVAL_S + 3
            self._lanes[name] = _Lane(what, self._bars.add_task(title, status=""), now, done, first_due)
        elif lane := self._lanes.get(name):
            status = f"{done}/{total}"
            made, spent = done - lane.done_at_start, now - lane.started
            # Results come a batch at a time, so the first of them seems to have taken the whole batch's time.
            if made >= total / 100 or (made > 1 and spent >= 60):
                status += f", {timedelta(seconds=round(spent / made * (total - done)))} left"
            self._bars.update(lane.bar, completed=done, total=total, status=status)
            if not self.console.is_terminal and done < total and now - lane.printed >= PLAIN_INTERVAL_S:
                lane.printed = now
                self.console.print(f"{title} {status}")
            if done >= total:
                self._bars.remove_task(self._lanes.pop(name).bar)
        if not self._lanes and self._bars.live.is_started:
            self._bars.stop()


def _turn_off_libraries_bars() -> None:
    """They would redraw themselves into a log. The libraries read these variables when they are imported."""
    if any(name in os.environ for name in NO_PROGRESS_BARS):
        return
    os.environ.update(NO_PROGRESS_BARS)
    if "huggingface_hub" in sys.modules or "transformers" in sys.modules:
        from transformers.utils.logging import disable_progress_bar

        disable_progress_bar()


@contextmanager
def shown() -> Iterator[Console]:
    """Shows the package's messages and progress while the block runs, and yields the console that they go to."""
    logger, display = logging.getLogger("mshep_rl"), _Display()
    if not (display.console.is_terminal or display.console.is_jupyter):
        _turn_off_libraries_bars()
    level, propagate = logger.level, logger.propagate
    logger.setLevel(logging.DEBUG if is_first_rank() else logging.ERROR)
    logger.addHandler(display)
    logger.propagate = False
    try:
        yield display.console
    finally:
        display.close()
        logger.removeHandler(display)
        logger.setLevel(level)
        logger.propagate = propagate
