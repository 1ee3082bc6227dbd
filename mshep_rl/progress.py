"""Progress travels as log records, so that library code never draws and any front end can listen."""

import logging
from collections.abc import Callable

LOGGER = logging.getLogger("mshep_rl.progress")


def report(what: str, done: int, total: int, lane: str = "") -> None:
    """Work that runs side by side reports in different lanes. New work in a lane replaces the old."""
    LOGGER.debug("%s: %d of %d", what, done, total, extra={"progress": (what, done, total, lane)})


def close(lane: str) -> None:
    report("", 0, 0, lane)


def counter(what: str, total: int) -> Callable[[int], None]:
    """Announces a piece of work, and returns the function that adds to its count."""
    done = 0

    def advance(count: int) -> None:
        nonlocal done
        done += count
        report(what, done, total)

    advance(0)
    return advance
