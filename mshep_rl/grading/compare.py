"""The verdict on an extracted answer."""

import cmath
import logging
import re
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from typing import Literal

from mshep_rl.errors import DataError
from mshep_rl.grading.arithmetic import Malformed, evaluate
from mshep_rl.grading.equivalence import LONGEST_ANSWER, Comparison
from mshep_rl.grading.exact import NeedsSympy, TooCostly
from mshep_rl.grading.notation import normalise
from mshep_rl.grading.structure import members
from mshep_rl.grading.symbolic import Symbolic
from mshep_rl.grading.units import conversion, quantity

logger = logging.getLogger(__name__)

Reason = Literal[
    "no_answer", "several_answers", "text", "number", "exact", "symbolic", "timeout", "checker", "yes_or_no"
]

_NUMBER = re.compile(r"-?\d{1,100}(?:\.\d{1,100})?", re.ASCII)


@dataclass(frozen=True)
class Verdict:
    correct: bool
    answer: str | None
    """The answer that the response states, or None if it states none."""
    reason: Reason = "checker"
    """How it was settled. `timeout` is any limit of time, memory or size: it counts as wrong, and callers report it."""


def judge(answer: str | None, gold: str) -> Verdict:
    """Compares an extracted answer with the gold one. Votes group answers by this same equivalence."""
    if is_empty(gold := gold.strip()):
        raise DataError("the gold answer is empty")
    if answer is None:
        return Verdict(False, None, "no_answer")
    if answer == gold:
        return Verdict(True, answer, "text")
    if _NUMBER.fullmatch(answer) and _NUMBER.fullmatch(gold):
        return Verdict(Fraction(answer) == Fraction(gold), answer, "number")
    return _compared(answer, gold) if len(answer) <= LONGEST_ANSWER else Verdict(False, answer, "timeout")


@lru_cache(maxsize=100_000)
def _compared(answer: str, gold: str) -> Verdict:
    symbolic = Symbolic()
    try:
        correct = Comparison(symbolic).same(answer, gold)
    except TooCostly:
        return Verdict(False, answer, "timeout")
    if not correct and len(members(normalise(answer))) > len(members(normalise(gold))):
        return Verdict(False, answer, "several_answers")
    return Verdict(correct, answer, "symbolic" if symbolic.used else "exact")


def is_empty(answer: str) -> bool:
    return not "".join(answer.split()).strip("$\\")


def plainly_same(first: str, second: str) -> bool:
    """Equal without the help of SymPy, as a restated answer is."""
    try:
        return first == second or Comparison(lambda *_: False).same(first, second)
    except TooCostly:
        return False


def converts(first: str, second: str) -> bool:
    """Whether they are one quantity in two units, as "2 hours" and "120 minutes" are, give or take a rounding."""
    if max(len(first), len(second)) > 100:
        return False
    given, other = (quantity(normalise(text)) for text in (first, second))
    if given.unit == other.unit or not (factor := conversion(given.unit, other.unit)):
        return False
    try:
        amount, other_amount = (evaluate(side.amount.replace(",", "")).rough() for side in (given, other))
        return cmath.isclose(amount * factor, other_amount, rel_tol=0.08)
    except (NeedsSympy, Malformed, TooCostly, ArithmeticError, RecursionError):
        return False


def warn_of_timeouts(count: int, total: int) -> None:
    if count:
        logger.warning("The grader timed out on %d of %d answers, which count as wrong.", count, total)
