"""Gives an answer keys that an equal answer would share, so that a vote need not compare every pair.

A key is made of the numbers in an answer. It only says which answers are worth comparing: the grader still decides.
"""

import cmath
import math
import re
import string
from collections.abc import Hashable, Iterator
from contextlib import suppress
from functools import lru_cache

from mshep_rl.grading.arithmetic import Malformed, NeedsSympy, Polynomial, TooCostly, evaluate
from mshep_rl.grading.equivalence import CHOICE_WITH_VALUE, DEEPEST_NESTING, LONGEST_ANSWER
from mshep_rl.grading.notation import THOUSANDS, as_interval, as_union, cells, depth, members, normalise, split, unwrap
from mshep_rl.grading.symbolic import Symbolic
from mshep_rl.grading.units import NUMBER_WORDS, quantity

_POINT = {letter: 0.5 + math.sqrt(k + 2) / 7 for k, letter in enumerate(string.ascii_letters)}
_POINT |= {"e": math.e, "\\pi": math.pi, "\\infty": 1e30}
"""The values of the letters at which an expression is evaluated."""
_ROUNDING = 1e-13
_SIDES = re.compile(r"=|\\approx|\\in(?![a-z])")
_PARTS = re.compile(r"\\cup|<|>|\\le\b|\\ge\b")
ENDLESS = re.compile(r"\\(?:sum|prod|int|lim)|dots|\.\.\.")
"""Matches sums, limits and the like. SymPy may take minutes over them, so a vote never gives them to it."""


@lru_cache(maxsize=100_000)
def keys_of(answer: str) -> frozenset[Hashable]:
    """Returns the answer's keys. It raises TooCostly if a value could not be worked out within the grader's limits."""
    if len(answer) > LONGEST_ANSWER or depth(answer) > DEEPEST_NESTING:
        raise TooCostly
    text = normalise(answer)
    keys: set[Hashable] = {_as_text(text)}
    items = [split(item, _SIDES) for item in members(text)]
    keys.add(_key_of_values([sides[-1] for sides in items]))
    if "\\approx" in text:  # The exact value stands before the rounded one.
        keys.add(_key_of_values([sides[-2] if len(sides) > 1 else sides[-1] for sides in items]))
    choice = CHOICE_WITH_VALUE.fullmatch(text)
    if choice:
        keys |= keys_of(choice[1] or choice[2]) | keys_of(choice[3])
    if quantity(text).unit == "dozen":
        keys.add((_key_of_a_value(f"12*({quantity(text).amount})"),))
    if len(items) == 1 and len(items[0]) == 2:
        keys.update(_key_of_an_equation(*items[0]))
    return frozenset(keys)


def _key_of_values(texts: list[str]) -> tuple[str, ...]:
    return tuple(sorted(_key_of_a_value(value) for text in texts for value in _values(text)))


def _values(text: str) -> Iterator[str]:
    """Yields the single values of an interval, a union, a tuple or a matrix."""
    for part in split(as_interval(text) or as_union(text) or text, _PARTS):
        rows = cells(part)
        if rows:
            yield from (value for row in rows for cell in row for value in _values(cell))
        else:
            yield unwrap(part)


def _key_of_a_value(text: str) -> str:
    """Returns a number's digits without its magnitude, so that `35%` meets `0.35`. Anything else counts as text."""
    first = text.partition(" ")[0].lower()
    amount = str(NUMBER_WORDS.index(first)) if first in NUMBER_WORDS else quantity(text).amount
    amount = THOUSANDS.sub(lambda number: number[0].replace(",", ""), amount).replace(":", "/")
    number = _number(amount)
    if number is None or not cmath.isfinite(number):
        return _as_text(amount)
    size = abs(number) if abs(number) > _ROUNDING else 0
    return f"{size:.7e}".partition("e")[0]


def _number(expression: str) -> complex | None:
    try:
        value = evaluate(expression)
        return _at(value.top) / _at(value.bottom)
    except (Malformed, ArithmeticError):
        return None
    except RecursionError:
        raise TooCostly from None
    except NeedsSympy:
        return None if ENDLESS.search(expression) else Symbolic().value(expression, _POINT)


def _key_of_an_equation(left: str, right: str) -> Iterator[str]:
    """Yields a key that every multiple of the equation shares: the ratio of its sides' difference at two points."""
    with suppress(Malformed, NeedsSympy, ArithmeticError, RecursionError):
        difference = evaluate(f"({left})-({right})").top
        yield f"= {abs(_at(difference) / _at(difference, stretch=1.3)):.7e}"


def _at(polynomial: Polynomial, stretch: float = 1.0) -> complex:
    """Returns the polynomial's value where each letter is `stretch` times its value in `_POINT`."""
    total = 0j
    for (radicand, names), factor in polynomial.items():
        total += float(factor) * cmath.sqrt(radicand) * math.prod(stretch * _POINT.get(name, 1) for name in names)
    return total


def _as_text(text: str) -> str:
    return re.sub(r"\\text|option|choice|[\s{}().!\"“”]", "", text.casefold())
