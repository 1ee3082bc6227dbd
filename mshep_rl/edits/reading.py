"""Finds a step's marker, its numbers, its result and its operators, in prose, GSM8K's `<<a*b=c>>` and LaTeX."""

import re
from decimal import Decimal

_MARKER = re.compile(r"[\s#*]*step ?\d+[ *]*[:.)-]?[\s*]*|\s*#\d+\s+|[\s#*]*\(?\d+[.)]\**\s+", re.IGNORECASE)
_NOT_QUANTITIES = re.compile(
    r"\b(?:step|case|part|equation|day|week) ?\(?\d+|#\d+"  # These name something.
    r"|\d+:\d\d\b|\d+(?:st|nd|rd|th)\b"  # Times of day and ordinals.
    r"|_\{[^{}]*\}|\[asy\].*?(?:\[/asy\]|$)",  # Indices and drawings.
    re.IGNORECASE | re.DOTALL,
)
_THOUSAND = r"(?:,|\{,\}|,\\!)\d{3}(?!\d)"
_DIGITS = rf"(?:\d+(?:{_THOUSAND})*(?:\.\d+)?|\.\d+)(?!\.?\d|{_THOUSAND})"
_AFTER_NO_NAME = r"(?:(?<![\w.])|(?<=\dx)|(?<=\\cdot)|(?<=\\times)|(?<=\\div))"
_NUMBER = re.compile(rf"{_AFTER_NO_NAME}{_DIGITS}")
_RESULT = re.compile(
    rf"(?:(?<![<>!])=|:(?= \S+\s*$))\s*(?:\\boxed\{{|\\?\$|\*\*|-)*(?P<number>{_DIGITS})"
    r"(?![\w(^!]|%?\s*(?:[-+×÷/]|\*(?!\*)|x\s|\\(?:cdot|times|div|d?frac|sqrt|pi)|\(?\d))"
)
_ECHO = re.compile(rf">>\s*\$?-?(?P<number>{_DIGITS})")
_OPERATION = re.compile(
    rf"(?P<left>{_NUMBER.pattern})(?:%|[a-z]| [a-z]{{2,}})? *(?P<operator>[-−–+×÷/*x]|\\times|\\cdot|\\div)"
    rf"(?= *(?:\\?\$)?(?P<right>{_DIGITS})(?P<rest>(?: [a-z]{{2,}})?(?:[-−–+×÷/*^%$(){{}}\dx ]|[.,]\d|\\\w+)*)=)"
)
_SUPPOSITION = re.compile(r"\b(?:let(?!['’]s| me| us)|suppose|assume|try|guess)\b", re.IGNORECASE)


def split_marker(step: str) -> tuple[str, str]:
    """Returns the step's marker, such as `Step 2: `, `#2 ` or `2. `, and the rest of it."""
    marker = _MARKER.match(step)
    end = marker.end() if marker else 0
    return step[:end], step[end:]


def value(number: str) -> Decimal:
    return Decimal(re.sub(r"[^\d.]", "", number))


def numbers(text: str) -> set[Decimal]:
    """Returns the values of the quantities that are written in digits, without their signs."""
    return {value(number) for number in _NUMBER.findall(_masked(text))}


def result(step: str) -> list[re.Match[str]]:
    """Returns where the step writes its last result, as the group `number`. GSM8K writes it twice.

    A result is a lone number after `=`, or after a colon at the step's end. A supposition has none.
    """
    text = _masked(step)
    found = list(_RESULT.finditer(text))
    if not found or _SUPPOSITION.search(text):
        return []
    echo = _ECHO.match(text, found[-1].end())
    return [found[-1], echo] if echo else [found[-1]]


def result_value(step: str) -> Decimal | None:
    places = result(step)
    return value(places[0]["number"]) if places else None


def operations(step: str) -> list[re.Match[str]]:
    """Returns each `operator` between two numbers, `left` and `right`, that has only the `rest` of a sum before `=`."""
    text = _masked(step)
    return [] if _SUPPOSITION.search(text) else list(_OPERATION.finditer(text))


def _masked(step: str) -> str:
    """Blots out the marker and the digits that are no quantity. Every other character keeps its place."""
    marker, rest = split_marker(step)
    return "~" * len(marker) + _NOT_QUANTITIES.sub(lambda match: "~" * len(match[0]), rest)
