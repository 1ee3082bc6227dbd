"""The edits that break a step, and those that do it no harm.

Each takes a `Place` and returns all the solution's steps. It returns None where the text does not show that it would
do what its name says. The step at the place's index is then the first at which a reader could notice the edit.
"""

import random
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Literal

from mshep_rl.edits.reading import numbers, operations, result, result_value, split_marker, value

_OTHER_OPERATOR = {
    **{"+": "-", "-": "+", "−": "+", "–": "+"},
    **{"*": "/", "/": "*", "x": "/", "×": "÷", "÷": "×", r"\times": r"\div", r"\cdot": r"\div", r"\div": r"\times"},
}
_OTHER_OPENING = {
    **{"So": "Thus", "Thus": "So", "Therefore": "Hence", "Hence": "Therefore", "Then": "Next", "Finally": "Lastly"},
    **{"Now,": "Next,", "Next,": "Then,", "First,": "Firstly,", "Second,": "Secondly,", "Third,": "Thirdly,"},
}
_COMMON_WORD = re.compile(r"(?:A|The|There|This|That|Each|He|She|It|They|We|If|In|To|For|Since|After)\b")
_EQUALS = re.compile(r"<<.*?>>|(?<=[\w )}])(=)(?![=>])")


@dataclass(frozen=True)
class Place:
    """A step that is to be edited. It is never a solution's last, so the final answer stays as it is."""

    problem: str
    steps: Sequence[str]
    index: int
    foreign: Sequence[str]
    """The steps of a solution to another problem, without its last."""
    rng: random.Random

    @property
    def step(self) -> str:
        return self.steps[self.index]

    @property
    def known(self) -> set[Decimal]:
        """The numbers in the problem and in the steps before this one."""
        return set().union(*map(numbers, [self.problem, *self.steps[: self.index]]))

    def with_step(self, step: str) -> list[str]:
        return [*self.steps[: self.index], step, *self.steps[self.index + 1 :]]


Edit = Callable[[Place], list[str] | None]


def wrong_number(place: Place) -> list[str] | None:
    """Changes one digit of the step's result. It leaves the form alone, and the decimals, which may be rounded."""
    written = result(place.step)
    if not written:
        return None
    old = value(written[0]["number"])
    if any(value(match["number"]) != old for match in written):
        return None
    power = place.rng.randint(min(old.adjusted(), 0), old.adjusted())
    digit = int(old.scaleb(-power)) % 10
    may_be_zero = power < old.adjusted()
    new_digit = place.rng.choice([other for other in range(0 if may_be_zero else 1, 10) if other != digit])
    step = place.step
    for match in written:
        number = match["number"]
        digits = [k for k, character in enumerate(number) if character.isdigit()]
        whole_digits = sum(map(str.isdigit, number.partition(".")[0]))
        if not 0 <= whole_digits - 1 - power < len(digits):  # Zero may be written as `.0` once, and as `0` once.
            return None
        at = match.start("number") + digits[whole_digits - 1 - power]
        step = f"{step[:at]}{new_digit}{step[at + 1 :]}"
    return place.with_step(step)


def changed_operator(place: Place) -> list[str] | None:
    """Swaps + and −, or × and ÷, in one operation before an equals sign, and keeps the result."""
    found = operations(place.step)
    # A 0 may hide any change in its sum, and x × 1 is x ÷ 1.
    telling = [
        match
        for match in found
        if 0 not in numbers(place.step[: match.end("rest")])
        and (value(match["right"]) != 1 or match["operator"] in "+-−–")
    ]
    if not telling:
        return None
    chosen = place.rng.choice(telling)
    step = place.step
    twins = [match for match in found if _are_twins(step, match, chosen)]
    for match in sorted([chosen, *twins[:1]], key=re.Match.start, reverse=True):
        step = step[: match.start("operator")] + _OTHER_OPERATOR[match["operator"]] + step[match.end("operator") :]
    return place.with_step(step)


def _are_twins(step: str, first: re.Match[str], second: re.Match[str]) -> bool:
    """Says whether these are one operation, which GSM8K writes in its prose and again inside `<<` and `>>`."""
    operands = [{value(match["left"]), value(match["right"])} for match in (first, second)]
    start, end = sorted([first.start(), second.start()])
    return operands[0] == operands[1] and step.count("<<", start, end) == 1 and ">>" not in step[start:end]


def dropped_step(place: Place) -> list[str] | None:
    """Drops a step whose result is new, and which the next step uses without working it out again."""
    own = result_value(place.step)
    following = place.steps[place.index + 1]
    if own is None or own in place.known or own not in numbers(following):
        return None
    if result_value(following) == own and "=" in following:
        return None
    steps = list(place.steps[: place.index])
    for before, step in zip(place.steps[place.index :], place.steps[place.index + 1 :], strict=False):
        # A gap in the numbering would give the edit away. A marker that the problem has too is part of the work.
        marker, rest = split_marker(step)
        earlier_marker = split_marker(before)[0]
        renumbered = earlier_marker and marker.strip() not in place.problem
        steps.append(earlier_marker + rest if renumbered else step)
    return steps


def foreign_step(place: Place) -> list[str] | None:
    """Replaces a step by one from another problem, which has another result and a number that comes from nowhere."""
    own = result_value(place.step)
    if own is None:
        return None
    known = place.known | numbers(place.step)
    fitting = [step for step in place.foreign if result_value(step) not in (None, own) and numbers(step) - known]
    if not fitting:
        return None
    text = split_marker(place.rng.choice(fitting))[1].strip()
    return place.with_step(split_marker(place.step)[0] + text + place.step[len(place.step.rstrip()) :])


def spacing(place: Place) -> list[str] | None:
    """Puts a space on each side of an equals sign, or else doubles a space between words."""
    marker, rest = split_marker(place.step)
    spaced = _EQUALS.sub(lambda match: " = " if match[1] else match[0], rest)
    if spaced == rest:
        spaced = re.sub(r"(?<=\w) (?=\w)", "  ", rest, count=1)
    return None if spaced == rest else place.with_step(marker + spaced)


def wording(place: Place) -> list[str] | None:
    """Swaps the step's opening word for a synonym, or else opens it with `Next,`."""
    marker, rest = split_marker(place.step)
    if not rest[:1].isalnum():  # It opens with markup, which a word before it could spoil.
        return None
    for opening, synonym in _OTHER_OPENING.items():
        if re.match(rf"{opening}[ ,]", rest):
            return place.with_step(marker + synonym + rest.removeprefix(opening))
    if _COMMON_WORD.match(rest):
        rest = rest[0].lower() + rest[1:]
    return place.with_step(f"{marker}Next, {rest}")


BreakingEdit = Literal["wrong_number", "changed_operator", "dropped_step", "foreign_step"]
BREAKING: dict[str, Edit] = {
    edit.__name__: edit for edit in (wrong_number, changed_operator, dropped_step, foreign_step)
}
HARMLESS: dict[str, Edit] = {edit.__name__: edit for edit in (spacing, wording)}
