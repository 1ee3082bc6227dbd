"""Exact arithmetic on quotients of polynomials, with square roots and i in their coefficients.

That covers most answers. Square roots of distinct square-free integers are linearly independent and π is
transcendental, so two such values are equal only if their terms are: no rounding comes into it.
"""

import math
from dataclasses import dataclass
from fractions import Fraction

Monomial = tuple[int, tuple[str, ...]]
"""A square-free radicand, negative for a factor of i; and the symbols in order, each as often as its power."""
Polynomial = dict[Monomial, Fraction]

_UNIT: Monomial = (1, ())
_ONE: Polynomial = {_UNIT: Fraction(1)}
_MOST_PRODUCTS = 400
_MOST_BITS = 20_000
_HOPELESS_BITS = 10**7
_LARGEST_RADICAND = 10**8
_HIGHEST_DEGREE = 256


class NeedsSympy(Exception):
    """This arithmetic cannot express it, but SymPy may."""


class TooCostly(Exception):
    """Nothing could work it out within the grader's limits."""


@dataclass(frozen=True, eq=False)
class Value:
    top: Polynomial
    bottom: Polynomial

    @staticmethod
    def of(number: Fraction | int, radicand: int = 1) -> "Value":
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
        if (number := self.rational()) is None:
            raise NeedsSympy
        radicand, outside = abs(number.numerator) * number.denominator, Fraction(1, number.denominator)
        if (root := math.isqrt(radicand)) ** 2 == radicand:
            radicand, outside = 1, outside * root
        if radicand > _LARGEST_RADICAND:
            raise NeedsSympy
        rest = radicand
        for factor in range(2, round(radicand ** (1 / 3)) + 2):
            while rest % factor**2 == 0:
                radicand, rest, outside = radicand // factor**2, rest // factor**2, outside * factor
            if rest % factor == 0:
                rest //= factor
        if (root := math.isqrt(rest)) ** 2 == rest:  # Past the cube root, at most two primes are left.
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
        """The value, if it is a rational number."""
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
        """A value with no variables, in floating point."""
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
