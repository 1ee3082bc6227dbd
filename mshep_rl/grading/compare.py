"""Compares two answers: exactly where both are plain numbers, and symbolically otherwise."""

import logging
import re
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

from mshep_rl.errors import DataError
from mshep_rl.grading.symbolic import symbolically_equal

logger = logging.getLogger(__name__)

_NUMBER = re.compile(r"[-+]?(?:(?:[1-9]\d{0,2}(?:,\d{3})+|\d+)(?:\.\d+)?|\.\d+|\d+/[1-9]\d*)", re.ASCII)
# math-verify reads "3 4" as the mixed number 7. A real one, "3 1/2", is let through.
_SIDE_BY_SIDE = re.compile(r"\d\s+\d+(?![\d/])")
_DOLLARS = re.compile(r"\\?\$")
_LONGEST_NUMBER = 1000  # Python refuses to parse integers of over 4,300 digits.


@dataclass(frozen=True)
class Verdict:
    correct: bool
    answer: str | None
    reason: Literal["no_answer", "text", "number", "symbolic", "timeout"]
    """How it was settled. `timeout` counts as wrong, and callers report how often it happened."""


def judge(answer: str | None, gold: str) -> Verdict:
    """Compares an extracted answer with the gold one. Votes group answers by this same equivalence."""
    expected = _DOLLARS.sub("", gold).strip()
    if not expected:
        raise DataError("the gold answer is empty")
    if answer is None:
        return Verdict(False, None, "no_answer")
    given = _DOLLARS.sub("", answer).strip()
    if given == expected:
        return Verdict(True, answer, "text")
    given_number, expected_number = _number(given), _number(expected)
    if given_number is not None and expected_number is not None:
        return Verdict(given_number == expected_number, answer, "number")
    if _SIDE_BY_SIDE.search(given) and not _SIDE_BY_SIDE.search(expected):
        return Verdict(False, answer, "number")
    equal = symbolically_equal(given, expected)
    return Verdict(bool(equal), answer, "timeout" if equal is None else "symbolic")


def warn_of_timeouts(count: int, total: int) -> None:
    if count:
        logger.warning("The grader timed out on %d of %d answers, which count as wrong.", count, total)


def _number(text: str) -> Fraction | None:
    return Fraction(text.replace(",", "")) if len(text) <= _LONGEST_NUMBER and _NUMBER.fullmatch(text) else None
