"""Whether two answers are the same: takes lists, relations, intervals and matrices apart, down to single values."""

import re
from collections.abc import Callable, Sequence
from fractions import Fraction

from mshep_rl.grading.arithmetic import Malformed, evaluate
from mshep_rl.grading.exact import NeedsSympy, TooCostly, Value
from mshep_rl.grading.notation import depth, inside, normalise, split, unwrap
from mshep_rl.grading.structure import (
    ORDER,
    THOUSANDS,
    as_interval,
    as_union,
    cells,
    entries,
    is_name,
    members,
    mirrored,
    name_of,
)
from mshep_rl.grading.units import NUMBER_WORDS, Quantity, clash, currency, quantity

LONGEST_ANSWER = 1000
DEEPEST_NESTING = 30

_EQUALS = re.compile(r"=|\\approx|\\in(?![a-z])")
_UNION = re.compile(r"\\cup|(?<=\0) ?U ?(?=\0)")
_COLON = re.compile(":")
_CLOCK = re.compile(r"([01]?\d|2[0-4]) ?: ?([0-5]\d)(?::[0-5]\d)?")
_CHOICE = re.compile(r"(?:(?:option|choice) )?\(?([a-z])\)?", re.IGNORECASE)
CHOICE_WITH_VALUE = re.compile(
    r"(?:\\text\{)?(?:\(([A-E])\)|([A-E])\}?(?:[.)]|: )) ?\}? ?"
    r"(?!.*\b[A-E]\b|or\b|and\b|not\b|wrong)((?:[^A-Za-z(*/^+ ]|(?<=[.:)] )[A-Za-z(]).*)"
)
_WORDS = re.compile(r"[^\W\d_]{2,}[^\d\\^*/+=]*|[A-Za-z](?: [^\W\d_]{2,})+")
_OTHER_READING = {"%": Fraction(1, 100), "dozen": Fraction(12)}


class Comparison:
    """`symbolic` settles the pairs of expressions that exact arithmetic cannot. Either may raise TooCostly."""

    def __init__(self, symbolic: Callable[[str, str], bool]) -> None:
        self._symbolic = symbolic

    def same(self, answer: str, gold: str) -> bool:
        if max(len(answer), len(gold)) > LONGEST_ANSWER or max(depth(answer), depth(gold)) > DEEPEST_NESTING:
            raise TooCostly
        try:
            units = (quantity(normalise(text)).unit or currency(text) for text in (answer, gold))
            if (currency(answer) or currency(gold)) and clash(*units):
                return False
            return self._lists(normalise(answer), normalise(gold))
        except RecursionError:
            raise TooCostly from None

    def _lists(self, answer: str, gold: str) -> bool:
        given, wanted = members(answer), members(gold)
        if len(given) != len(wanted) and 1 in (len(given), len(wanted)):
            (single,), many = (given, wanted) if len(given) == 1 else (wanted, given)
            if THOUSANDS.fullmatch(single):  # Beside a list, `100,200` is one too.
                return self._in_any_order(single.split(","), many, self._member)
            if len(pieces := split(single.rpartition("\\in ")[2], _UNION)) > 1:  # `x < 1 or x > 2`
                return all(map(as_interval, many)) and self._in_any_order(pieces, many, self._member)
            point = entries(split(single, _EQUALS)[-1], "(", ")") or []
            return _name_each_apart(many) and self._in_order(sorted(many, key=name_of), point)
        if _name_each_apart(given) != _name_each_apart(wanted):  # Then only their places say which is which.
            return self._in_order(given, wanted)
        return self._in_any_order(given, wanted, self._member)

    def _in_order(self, given: Sequence[str], wanted: Sequence[str]) -> bool:
        return len(given) == len(wanted) and all(map(self._member, given, wanted))

    @staticmethod
    def _in_any_order(given: Sequence[str], wanted: Sequence[str], same: Callable[[str, str], bool]) -> bool:
        left = list(wanted)
        for item in given if len(given) == len(wanted) else ():
            if (match := item if item in left else next((other for other in left if same(item, other)), None)) is None:
                return False
            left.remove(match)
        return not left

    def _member(self, answer: str, gold: str) -> bool:
        answer, gold = unwrap(answer), unwrap(gold)
        if answer == gold:
            return True
        given, wanted = split(answer, _EQUALS), split(gold, _EQUALS)
        if len(given) > 1 and len(wanted) > 1 and given[0] and wanted[0] and _has_unknowns(gold):
            return self._equations(given, wanted)
        return any(self._shape(value, other) for value in _stated_values(given) for other in _stated_values(wanted))

    def _equations(self, given: list[str], wanted: list[str]) -> bool:
        if self._shape(given[0], wanted[0]):
            return any(self._shape(value, wanted[-1]) for value in _stated_values(["", *given[1:]]))
        if len(given) > 2 or len(wanted) > 2:
            return False
        return _multiple(given, wanted) is not None or self._in_order(given[::-1], wanted)

    def _shape(self, answer: str, gold: str) -> bool:
        given, wanted = split(answer, ORDER), split(gold, ORDER)
        if len(given) > 1 and len(wanted) > 1:
            return self._inequalities(given, wanted)
        answer, gold = (as_interval(text) or as_union(text) or text for text in (answer, gold))
        given, wanted = split(answer, _UNION), split(gold, _UNION)
        if len(given) > 1 or len(wanted) > 1:
            return self._in_any_order(given, wanted, self._member)
        if answer.startswith("\\{") and gold.startswith("\\{") and members(answer) != [answer]:
            return self._lists(answer, gold)
        if (rows := cells(answer)) and (gold_rows := cells(gold)):
            brackets = {text[0] + text[-1] for text in (answer, gold) if "\\begin" not in text}
            return len(brackets) < 2 and len(rows) == len(gold_rows) and all(map(self._in_order, rows, gold_rows))
        return not (rows or cells(gold)) and self._quantities(unwrap(answer), unwrap(gold))

    def _inequalities(self, given: list[str], wanted: list[str]) -> bool:
        for form in (given, mirrored(given)):
            if form[1::2] == wanted[1::2] and (
                self._in_order(form[::2], wanted[::2]) or (len(form) == 3 and (_multiple(form, wanted) or 0) > 0)
            ):
                return True
        return False

    def _quantities(self, answer: str, gold: str) -> bool:
        if _squeezed(answer) == _squeezed(gold) and not re.search(r"\d \d", answer + "|" + gold):
            return True
        if len({own[1] or own[2] for own in map(CHOICE_WITH_VALUE.fullmatch, (answer, gold)) if own}) > 1:
            return False
        answer, gold = _chosen(answer, gold), _chosen(gold, answer)
        given, wanted = (quantity(_in_digits(text)) for text in (answer, gold))
        if clash(given.unit, wanted.unit):
            return False
        if ":" in given.amount + wanted.amount:
            return self._with_colons(given, wanted)
        if any(_WORDS.fullmatch(side.amount) or _CHOICE.fullmatch(side.amount) for side in (given, wanted)):
            first, second = (_as_words(side.amount) for side in (given, wanted))
            if first == second or min(len(first), len(second)) > 1 or (first + second).isalpha():
                return first == second
        if self._values(given.amount, wanted.amount):
            return True
        marked, plain = (given, wanted) if given.unit else (wanted, given)
        if marked.unit not in _OTHER_READING or plain.unit:
            return False
        # A whole number beside a percentage is a percentage too, so that 100% is not the answer 1.
        if marked.unit == "%" and re.fullmatch(r"-?\d+(?:\.0*)?", plain.amount):
            return False
        return self._values(f"({marked.amount})*{_OTHER_READING[marked.unit]}", plain.amount)

    def _with_colons(self, given: Quantity, wanted: Quantity) -> bool:
        """What looks like a time of day is never divided out."""
        first, second = split(given.amount, _COLON), split(wanted.amount, _COLON)
        if any(_CLOCK.fullmatch(side.amount) for side in (given, wanted)):
            if {given.unit, wanted.unit} <= {"am", "pm"}:
                first, second = ([*parts, "00"][: max(2, len(parts))] for parts in (first, second))
            return len(first) == len(second) and all(map(self._values, first, second))
        first, second = ([f"({part})/({parts[-1]})" for part in parts[:-1]] or parts for parts in (first, second))
        return len(first) == len(second) and all(map(self._values, first, second))

    def _values(self, answer: str, gold: str) -> bool:
        answer, gold = _without_commas(answer), _without_commas(gold)
        values = []
        for text in (answer, gold):
            try:
                values.append(evaluate(text))
            except Malformed:
                return False
            except NeedsSympy:
                continue
        try:
            return values[0].equals(values[1]) if len(values) == 2 else self._symbolic(answer, gold)
        except NeedsSympy:
            return self._symbolic(answer, gold)


def _stated_values(sides: list[str]) -> list[str]:
    """The values that `x = 1/3 ≈ 0.33` states. An equation that is the answer itself, or is false, states none."""
    if len(sides) > 1 and is_name(sides[0]):
        # `x + y = 0` is a line, and `x + y = z` a plane: neither names a value.
        if sides[0] and not is_name(sides[0], alone=True) and (sides[-1] == "0" or _has_unknowns(sides[-1])):
            return []
        sides = sides[1:]
    if len(sides) < 2:
        return sides
    before, last = (_exact(quantity(side).amount) for side in sides[-2:])
    if before is None or last is None:
        return sides[-1:] if not _has_unknowns(sides[-2]) else []
    if before.variables() or last.variables():
        return sides[-1:] if len(sides) > 2 or before.equals(last) else []
    try:
        scale = _OTHER_READING["%"] if "%" in sides[-1] and "%" not in sides[-2] else 1
        places = re.search(r"\.(\d+)", sides[-1])
        last_digit = 10.0 ** -len(places[1] if places else "")
        close = any(
            (error := abs(before.rough() / by - last.rough())) < 0.999 * last_digit
            and error <= 0.02 * abs(last.rough())
            for by in (1, scale)
        )
    except (OverflowError, ZeroDivisionError):
        close = False
    # The rounded side is a decimal, so that `100 = 101` does not state both.
    return sides[-2:] if close and re.search(r"\.\d|%", sides[-1]) else sides[-1:] if close else []


def _multiple(given: list[str], wanted: list[str]) -> Fraction | None:
    """The factor that makes one relation of the other, once all terms are on the left."""
    first, second = (_exact(f"({sides[0]})-({sides[-1]})") for sides in (given, wanted))
    if first is None or second is None or not first.variables() or not second.variables():
        return None
    try:
        return (first / second).rational()
    except (NeedsSympy, ZeroDivisionError):
        return None


def _exact(text: str) -> Value | None:
    try:
        return evaluate(_without_commas(text))
    except (NeedsSympy, Malformed):
        return None


def _has_unknowns(text: str) -> bool:
    return (
        re.search(r"[A-Za-z]|\\theta", re.sub(r"\\text\{[^{}]*\}|\\(?!theta)[A-Za-z]+", "", quantity(text).amount))
        is not None
    )


def _name_each_apart(items: Sequence[str]) -> bool:
    """As `x = 1, y = 2` does. `x_1` and `x_2` only number the roots."""
    names = {name_of(item).partition("_")[0] for item in items}
    return len(items) > 1 and "" not in names and len(names) == len(items)


def _chosen(text: str, other: str) -> str:
    """Of `(C) 12` or `C. 12`, the part that the other side speaks of."""
    if choice := CHOICE_WITH_VALUE.fullmatch(text):
        return (choice[1] or choice[2]) if _CHOICE.fullmatch(other) else choice[3]
    return text


def _in_digits(text: str) -> str:
    first, space, rest = text.partition(" ")
    return f"{NUMBER_WORDS.index(first.lower())}{space}{rest}" if first.lower() in NUMBER_WORDS else text


def _as_words(text: str) -> str:
    choice = _CHOICE.fullmatch(text)
    return (choice[1] if choice else _squeezed(inside(text, '"“', '"”') or text).rstrip(".!")).casefold()


def _squeezed(text: str) -> str:
    return re.sub(r"\\text\{([^{}]*)\}", r"\1", text).replace(" ", "")


def _without_commas(text: str) -> str:
    return THOUSANDS.sub(lambda number: number[0].replace(",", ""), text) if "," in text else text
