"""Reads one expression, in the spelling of `notation.normalise`, into an exact value."""

import re
from fractions import Fraction
from functools import lru_cache

from mshep_rl.grading.exact import NeedsSympy, Value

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
    """It is no expression, and must not reach a parser that would make something of a part of it."""


@lru_cache(maxsize=20_000)
def evaluate(text: str) -> Value:
    """Raises Malformed, or `exact`'s NeedsSympy or TooCostly."""
    try:
        return _Parser(text).until("")
    except ZeroDivisionError:
        raise Malformed from None


class _Parser:
    def __init__(self, text: str) -> None:
        self._tokens = list(_TOKEN.finditer(text))[::-1]

    def until(self, closer: str) -> Value:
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
            if part >= 1:  # No mixed number. As a product, nobody would write it so.
                raise Malformed
            return Value.of(int(token["whole"]) + part)
        if token["cycle"]:
            places = len(token["fixed"].partition(".")[2])
            repeated = Fraction(int(token["cycle"]), (10 ** len(token["cycle"]) - 1) * 10**places)
            return Value.of(Fraction(f"0{token['fixed']}") + repeated)
        if name := token["symbol"]:
            return Value.of(1, radicand=-1) if name == "i" else Value.symbol(re.sub("[{}]", "", name))
        if token[0] in _CLOSERS:
            return self.until(_CLOSERS[token[0]])
        if token[0] == "\\frac":
            return self._atom() / self._atom()
        if token[0] == "\\sqrt" and self._next() != "[":
            return self._atom().sqrt()
        raise NeedsSympy if token[0][1:] or token[0] in "|!_" else Malformed

    def _next(self) -> str:
        return self._tokens[-1][0] if self._tokens else ""

    def _take(self, token: str) -> bool:
        if found := self._next() == token:
            del self._tokens[-1:]
        return found
