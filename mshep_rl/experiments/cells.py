"""Shares and intervals as the cells of a table."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

Table = tuple[Sequence[str], list[Sequence[str]]]


def percent(share: float | None) -> str:
    return "–" if share is None else f"{100 * share:.1f}"


def mean_percent(shares: Sequence[float | None]) -> str:
    known = [share for share in shares if share is not None]
    return percent(fmean(known) if known else None)


def with_interval(figures: dict[str, Any] | None, sign: str = "") -> str:
    if not figures or figures["mean"] is None:
        return ""
    margin = f" ±{percent(figures['interval'][1] - figures['mean'])}" if figures["interval"] else ""
    return f"{100 * figures['mean']:{sign}.1f}{margin}"
