"""Exact arithmetic on quotients of polynomials, with square roots and i in their coefficients.

That covers most answers. Square roots of distinct square-free integers are linearly independent and π is
transcendental, so two such values are equal only if their terms are: no rounding comes into it.
"""

import math
import re
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache

Monomial = tuple[int, tuple[str, ...]]
"""A square-free radicand, negative for a factor of i; and the symbols in order, each as often as its power."""
Polynomial = dict[Monomial, Fraction]

_ONE: Polynomial = {(1, ()): Fraction(1)}
_MOST_PRODUCTS = 400
_MOST_BITS = 20_000
_HOPELESS_BITS = 10**7
_LARGEST_RADICAND = 10**8
_HIGHEST_DEGREE = 256

_TOKEN = re.compile(
    r"(?P<whole>\d+) ?(?:\\frac\{(?P<top>\d+)\}\{(?P<bottom>\d+)\}| (?P<over>\d+/\d+))(?![\d.^])"
    r"|(?P<fixed>\d*\.\d*)\\overline\{(?P<cycle>\d+)\}"
    r"|(?P<number>\d+\.?\d*|\.\d+)"
    r"|(?P<symbol>(?:[A-Za-z]|\\(?:pi|infty|alpha|beta|gamma|delta|theta|lambda|mu|sigma|phi|omega)\b)"
    r"(?:_(?:\w|\{\w+\}))?|\\text\{[^{}]*\})"
    r"|\\[A-Za-z]+|\S",
    re.ASCII,
)
_CLOSERS = {"(": ")", "{": "}", "[": "]"}
_ENDS_A_PRODUCT = {"", "+", "-", *_CLOSERS.values()}


class Malformed(Exception):
    """The text is no expression, and must not reach a parser that would make something of a part of it."""


class NeedsSympy(Exception):
    """This arithmetic cannot express the value, but SymPy may."""


class TooCostly(Exception):
    """The value cannot be worked out within the grader's limits."""


@lru_cache(maxsize=20_000)
def evaluate(text: str) -> "Value":
    """Returns the exact value of a normalised expression. It raises Malformed, NeedsSympy or TooCostly."""
    try:
        value = _Parser(text).until("")
    except ZeroDivisionError:
        raise Malformed from None
    if "\\infty" in text and text.strip("+-(){} ") != "\\infty":  # It is no number, so it must not cancel.
        raise Malformed
    return value


@dataclass(frozen=True, eq=False)
class Value:
    """A quotient of two polynomials."""

    top: Polynomial
    bottom: Polynomial

    @staticmethod
    def of(number: Fraction | int, radicand: int = 1) -> "Value":
        """Returns `number` times the square root of `radicand`."""
        return Value({(radicand, ()): Fraction(number)} if number else {}, _ONE)

    @staticmethod
    def symbol(name: str) -> "Value":
        return Value({(1, (name,)): Fraction(1)}, _ONE)

    def __add__(self, other: "Value") -> "Value":
        if self.bottom == other.bottom:
            return Value(_sum(self.top, other.top), self.bottom)
        top = _sum(_product(self.top, other.bottom), _product(other.top, self.bottom))
        return Value(top, _product(self.bottom, other.bottom))

    def __neg__(self) -> "Value":
        return Value({term: -factor for term, factor in self.top.items()}, self.bottom)

    def __sub__(self, other: "Value") -> "Value":
        return self + -other

    def __mul__(self, other: "Value") -> "Value":
        return Value(_product(self.top, other.top), _product(self.bottom, other.bottom))

    def __truediv__(self, other: "Value") -> "Value":
        if not other.top:
            raise ZeroDivisionError
        return self * Value(other.bottom, other.top)

    def __pow__(self, exponent: "Value") -> "Value":
        power, base = exponent.rational(), self.rational()
        if power is None or power.denominator > 2:
            raise NeedsSympy
        if power.denominator == 2:
            return self.sqrt() ** Value.of(power.numerator)
        if base is not None:
            _check_size(abs(power) * (max(abs(base.numerator), base.denominator).bit_length() - 1))
            return Value.of(base**power.numerator)
        if abs(power) > _HIGHEST_DEGREE:
            raise NeedsSympy
        result = Value.of(1)
        for bit in bin(abs(power.numerator))[2:]:
            result = result * result * self if bit == "1" else result * result
        return result if power >= 0 else Value.of(1) / result

    def sqrt(self) -> "Value":
        number = self.rational()
        if number is None:
            raise NeedsSympy
        radicand, outside = abs(number.numerator) * number.denominator, Fraction(1, number.denominator)
        root = math.isqrt(radicand)
        if root**2 == radicand:
            radicand, outside = 1, outside * root
        if radicand > _LARGEST_RADICAND:
            raise NeedsSympy
        rest = radicand
        for factor in range(2, round(radicand ** (1 / 3)) + 2):
            while rest % factor**2 == 0:
                radicand, rest, outside = radicand // factor**2, rest // factor**2, outside * factor
            if rest % factor == 0:
                rest //= factor
        root = math.isqrt(rest)
        if root**2 == rest:  # Past the cube root, at most two primes are left.
            radicand, outside = radicand // rest, outside * root
        return Value.of(outside, radicand if number >= 0 else -radicand)

    def factorial(self) -> "Value":
        number = self.rational()
        if number is None or number.denominator != 1 or number < 0:
            raise NeedsSympy
        _check_size(number * number.numerator.bit_length())
        return Value.of(math.factorial(number.numerator))

    def equals(self, other: "Value") -> bool:
        return _product(self.top, other.bottom) == _product(other.top, self.bottom)

    def rational(self) -> Fraction | None:
        """Returns the value as a fraction, or None if it is not a rational number."""
        if not self.top:
            return Fraction(0)
        term, factor = next(iter(self.top.items()))
        if self.top.keys() != self.bottom.keys():
            return None
        ratio = factor / self.bottom[term]
        return ratio if all(own == ratio * self.bottom[key] for key, own in self.top.items()) else None

    def variables(self) -> set[str]:
        return {name for _, names in (*self.top, *self.bottom) for name in names} - {"\\pi"}

    def rough(self) -> complex:
        """Returns the value in floating point. It must have no variables."""
        top, bottom = (
            sum(float(factor) * radicand**0.5 * math.pi ** len(names) for (radicand, names), factor in side.items())
            for side in (self.top, self.bottom)
        )
        return complex(top / bottom)


def _check_size(bits: Fraction | int) -> None:
    if bits > _MOST_BITS:
        raise TooCostly if bits > _HOPELESS_BITS else NeedsSympy


def _sum(left: Polynomial, right: Polynomial) -> Polynomial:
    return _tidy(left | {term: left.get(term, 0) + factor for term, factor in right.items()})


def _product(left: Polynomial, right: Polynomial) -> Polynomial:
    if left is _ONE or right is _ONE:
        return right if left is _ONE else left
    if len(left) * len(right) > _MOST_PRODUCTS:
        raise NeedsSympy
    total: Polynomial = {}
    for (a, a_names), a_factor in left.items():
        for (b, b_names), b_factor in right.items():
            shared = math.gcd(a, b)
            term = (a * b // shared**2, tuple(sorted(a_names + b_names)))
            total[term] = total.get(term, 0) + a_factor * b_factor * (-shared if a < 0 and b < 0 else shared)
    return _tidy(total)


def _tidy(terms: Polynomial) -> Polynomial:
    """Drops zeros, and bounds the work that the next operation can take."""
    bits = sum(factor.numerator.bit_length() + factor.denominator.bit_length() for factor in terms.values())
    if bits > 2 * _MOST_BITS or any(len(names) > _HIGHEST_DEGREE for _, names in terms):
        raise NeedsSympy
    return {term: factor for term, factor in terms.items() if factor}


class _Parser:
    """A recursive-descent parser that works out each part of an expression as it reads it."""

    def __init__(self, text: str) -> None:
        self._tokens = list(_TOKEN.finditer(text))[::-1]

    def until(self, closer: str) -> Value:
        """Reads a sum, and the bracket that closes it. The empty `closer` is the end of the text."""
        value = self._product()
        while self._next() in ("+", "-"):
            value += self._product()
        if not self._take(closer):
            raise Malformed
        return value

    def _product(self) -> Value:
        value = self._signed()
        while self._next() not in _ENDS_A_PRODUCT:
            if self._take("/"):
                value /= self._signed()
            elif self._take("*"):
                value *= self._signed()
            elif self._next()[0] in "0123456789.":  # "3 4" is neither 12, 34 nor 7.
                raise Malformed
            else:
                value *= self._power()
        return value

    def _signed(self) -> Value:
        if self._take("-"):
            return -self._signed()
        self._take("+")
        return self._power()

    def _power(self) -> Value:
        value = self._atom()
        if self._take("!"):
            value = value.factorial()
        if self._take("^"):
            return value ** self._signed()
        return value

    def _atom(self) -> Value:
        if not self._tokens:
            raise Malformed
        token = self._tokens.pop()
        if token["number"]:
            return Value.of(Fraction(token["number"]))
        if token["whole"]:
            part = Fraction(token["over"] or f"{token['top']}/{token['bottom']}")
            if part >= 1:  # This is no mixed number, and nobody would write a product so.
                raise Malformed
            return Value.of(int(token["whole"]) + part)
        if token["cycle"]:
            places = len(token["fixed"].partition(".")[2])
            repeated = Fraction(int(token["cycle"]), (10 ** len(token["cycle"]) - 1) * 10**places)
            return Value.of(Fraction(f"0{token['fixed']}") + repeated)
        name = token["symbol"]
        if name:
            return Value.of(1, radicand=-1) if name == "i" else Value.symbol(re.sub("[{}]", "", name))
        if token[0] in _CLOSERS:
            return self.until(_CLOSERS[token[0]])
        if token[0] == "\\frac":
            return self._atom() / self._atom()
        if token[0] == "\\sqrt" and self._next() != "[":
            return self._atom().sqrt()
        is_command = len(token[0]) > 1
        raise NeedsSympy if is_command or token[0] in "|!_" else Malformed

    def _next(self) -> str:
        return self._tokens[-1][0] if self._tokens else ""

    def _take(self, token: str) -> bool:
        """Consumes the next token if it is this one, and says whether it was."""
        found = self._next() == token
        if found:
            del self._tokens[-1:]
        return found
