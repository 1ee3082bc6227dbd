"""Progress travels as log records, so that library code never draws and any front end can listen."""

import logging
from collections.abc import Callable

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
