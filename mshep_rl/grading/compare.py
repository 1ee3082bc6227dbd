"""The verdict on an extracted answer."""

import cmath
import logging
import re
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from typing import Literal

from mshep_rl.errors import DataError
from mshep_rl.grading.arithmetic import Malformed, NeedsSympy, TooCostly, evaluate
from mshep_rl.grading.equivalence import LONGEST_ANSWER, Comparison
from mshep_rl.grading.notation import members, normalise
from mshep_rl.grading.symbolic import Symbolic
from mshep_rl.grading.units import conversion, quantity

logger = logging.getLogger(__name__)

Reason = Literal[
    "no_answer", "several_answers", "text", "number", "exact", "symbolic", "timeout", "checker", "yes_or_no"
]

_NUMBER = re.compile(r"-?\d{1,100}(?:\.\d{1,100})?", re.ASCII)


@dataclass(frozen=True)
class Verdict:
    """The grade of one response. A user's checker may return one too."""

    correct: bool
    answer: str | None
    """The answer that the response states, or None if it states none."""
    reason: Reason = "checker"
    """How the verdict was reached. `timeout` is any limit of time, memory or size, and counts as wrong."""


def grade_answer(answer: str | None, gold: str) -> Verdict:
    """Compares an extracted answer with the gold one. Votes group answers by this same equivalence."""
    gold = gold.strip()
    if is_empty(gold):
        raise DataError("the gold answer is empty")
    if answer is None:
        return Verdict(False, None, "no_answer")
    if answer == gold:
        return Verdict(True, answer, "text")
    if _NUMBER.fullmatch(answer) and _NUMBER.fullmatch(gold):
        return Verdict(Fraction(answer) == Fraction(gold), answer, "number")
    if len(answer) > LONGEST_ANSWER:
        return Verdict(False, answer, "timeout")
    return _compare(answer, gold)


@lru_cache(maxsize=100_000)
def _compare(answer: str, gold: str) -> Verdict:
    symbolic = Symbolic()
    try:
        correct = Comparison(symbolic).same(answer, gold)
    except TooCostly:
        return Verdict(False, answer, "timeout")
    if not correct and len(members(normalise(answer))) > len(members(normalise(gold))):
        return Verdict(False, answer, "several_answers")
    return Verdict(correct, answer, "symbolic" if symbolic.used else "exact")


def is_empty(answer: str) -> bool:
    """Says whether an answer holds nothing but whitespace, dollar signs and backslashes."""
    return not "".join(answer.split()).strip("$\\")


def plainly_same(first: str, second: str) -> bool:
    """Says whether two answers are equal without the help of SymPy, as a restated answer is."""
    try:
        return first == second or Comparison(lambda *_: False).same(first, second)
    except TooCostly:
        return False


def converts(first: str, second: str) -> bool:
    """Says whether two answers are roughly one quantity in two units, as "2 hours" and "120 minutes" are."""
    if max(len(first), len(second)) > 100:
        return False
    given, other = (quantity(normalise(text)) for text in (first, second))
    factor = conversion(given.unit, other.unit)
    if given.unit == other.unit or not factor:
        return False
    try:
        amount, other_amount = (evaluate(side.amount.replace(",", "")).rough() for side in (given, other))
        return cmath.isclose(amount * factor, other_amount, rel_tol=0.08)
    except (NeedsSympy, Malformed, TooCostly, ArithmeticError, RecursionError):
        return False


def warn_of_timeouts(count: int, total: int) -> None:
    """Logs how many of `total` verdicts had the reason `timeout`, if any had."""
    if count:
        logger.warning("The grader timed out on %d of %d answers, which count as wrong.", count, total)
