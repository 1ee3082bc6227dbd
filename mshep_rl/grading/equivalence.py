"""The equivalence of two answers. Lists, relations, intervals and matrices are taken apart, down to single values."""

import cmath
import re
from collections.abc import Callable, Sequence
from fractions import Fraction

from mshep_rl.grading.arithmetic import Malformed, NeedsSympy, TooCostly, Value, evaluate
from mshep_rl.grading.notation import (
    NUMBER_WORDS,
    ORDER,
    THOUSANDS,
    Quantity,
    as_interval,
    as_union,
    cells,
    clash,
    conversion,
    currency,
    depth,
    entries,
    inside,
    is_name,
    members,
    mirrored,
    name_of,
    normalise,
    quantity,
    split,
    unwrap,
    without_thousands,
)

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
"""The factor of each unit that may also be multiplied out, as when 35% is 0.35."""


class Comparison:
    """A comparison of two answers, in which each method compares one level of their structure.

    `symbolic` settles the pairs of expressions that exact arithmetic cannot.
    """

    def __init__(self, symbolic: Callable[[str, str], bool]) -> None:
        self._symbolic = symbolic

    def same(self, answer: str, gold: str) -> bool:
        """Says whether the two answers are equal. It raises TooCostly if that cannot be told within the limits."""
        if max(len(answer), len(gold)) > LONGEST_ANSWER or max(depth(answer), depth(gold)) > DEEPEST_NESTING:
            raise TooCostly
        try:
            units = (quantity(normalise(text)).unit or currency(text) for text in (answer, gold))
            if (currency(answer) or currency(gold)) and clash(*units):
                return False
            braced = re.search(r"(\d+)\{+([.,])\}+(\d+)", answer)  # The gold `7,5` is one number beside `7{,}5`.
            if braced and re.findall(r"[\d.,(\[]+", gold) == ["".join(braced.groups())]:
                gold = gold.replace("".join(braced.groups()), braced[0])
            return self._lists(normalise(answer), normalise(gold))
        except RecursionError:
            raise TooCostly from None

    def _lists(self, answer: str, gold: str) -> bool:
        given, wanted = members(answer), members(gold)
        if len(given) != len(wanted) and 1 in (len(given), len(wanted)):
            single, many = (given[0], wanted) if len(given) == 1 else (wanted[0], given)
            return self._one_against_many(single, many)
        if _have_distinct_names(given) != _have_distinct_names(wanted):  # Then only their places say which is which.
            return self._in_order(given, wanted)
        return self._in_any_order(given, wanted)

    def _one_against_many(self, single: str, many: list[str]) -> bool:
        """Compares a list with one item that may hold as much, such as a union or a point."""
        if THOUSANDS.fullmatch(single) and ",0" not in single:  # Beside a list, `100,200` is one too, but not `1,000`.
            return self._in_any_order(single.split(","), many)
        pieces = split(single.rpartition("\\in ")[2], _UNION)
        if len(pieces) > 1:  # The list may be `x < 1 or x > 2 or x = 1.5`.
            names = [name_of(item) for item in many if not as_interval(item)]
            has_one_variable = all(name and name in item for name in names for item in many)
            return has_one_variable and self._in_any_order([part for piece in pieces for part in members(piece)], many)
        point = entries(split(single, _EQUALS)[-1], "(", ")") or []
        return _have_distinct_names(many) and self._in_order(sorted(many, key=name_of), point)

    def _in_order(self, given: Sequence[str], wanted: Sequence[str]) -> bool:
        return len(given) == len(wanted) and all(map(self._member, given, wanted))

    def _in_any_order(self, given: Sequence[str], wanted: Sequence[str]) -> bool:
        if len(given) != len(wanted):
            return False
        unmatched = list(wanted)
        for item in given:
            equals = (other for other in unmatched if self._member(item, other))
            match = item if item in unmatched else next(equals, None)
            if match is None:
                return False
            unmatched.remove(match)
        return True

    def _member(self, answer: str, gold: str) -> bool:
        """Compares two members of lists, each of which may be an equation."""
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
        return _multiple(given, wanted) != 0 or self._in_order(given[::-1], wanted)

    def _shape(self, answer: str, gold: str) -> bool:
        """Compares two sides of equations: inequalities, unions, sets, matrices or single quantities."""
        given, wanted = split(answer, ORDER), split(gold, ORDER)
        if len(given) > 1 and len(wanted) > 1:
            return self._inequalities(given, wanted)
        answer, gold = (as_interval(text) or as_union(text) or text for text in (answer, gold))
        given, wanted = split(answer, _UNION), split(gold, _UNION)
        if len(given) > 1 or len(wanted) > 1:
            return self._in_any_order(given, wanted)
        if answer.startswith("\\{") and gold.startswith("\\{") and members(answer) != [answer]:
            return self._lists(answer, gold)
        rows, gold_rows = cells(answer), cells(gold)
        if rows and gold_rows and answer.replace(", ", ",") != gold.replace(", ", ","):
            brackets = {text[0] + text[-1] for text in (answer, gold) if "\\begin" not in text}
            return len(brackets) < 2 and len(rows) == len(gold_rows) and all(map(self._in_order, rows, gold_rows))
        return bool(rows) == bool(gold_rows) and self._quantities(unwrap(answer), unwrap(gold))

    def _inequalities(self, given: list[str], wanted: list[str]) -> bool:
        """Compares two inequalities, each given as its sides with the signs between them."""
        for form in (given, mirrored(given)):
            if form[1::2] != wanted[1::2]:
                continue
            if self._in_order(form[::2], wanted[::2]):
                return True
            if len(form) == 3 and _multiple(form, wanted) > 0:  # A positive factor keeps an inequality.
                return True
        return False

    def _quantities(self, answer: str, gold: str) -> bool:
        """Compares two single things: words, choices, or amounts with their units."""
        if _squeezed(answer) == _squeezed(gold) and not re.search(r"\d \d", answer + "|" + gold):
            return True
        choices = map(CHOICE_WITH_VALUE.fullmatch, (answer, gold))
        letters = {choice[1] or choice[2] for choice in choices if choice}
        if len(letters) > 1:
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
        """Compares two ratios or times of day. What looks like a time is never divided out."""
        first, second = split(given.amount, _COLON), split(wanted.amount, _COLON)
        if any(_CLOCK.fullmatch(side.amount) for side in (given, wanted)):
            if {given.unit, wanted.unit} <= {"am", "pm"}:
                first, second = ([*parts, "00"][: max(2, len(parts))] for parts in (first, second))
        elif _has_unknowns(given.amount) == _has_unknowns(wanted.amount):  # `x:x` is no way to write 1.
            first, second = ([f"({part})/({parts[-1]})" for part in parts[:-1]] or parts for parts in (first, second))
        return len(first) == len(second) and all(map(self._values, first, second))

    def _values(self, answer: str, gold: str) -> bool:
        """Compares two expressions, exactly if that can be done, and else by SymPy."""
        answer, gold = without_thousands(answer), without_thousands(gold)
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


def is_empty(answer: str) -> bool:
    """Says whether an answer holds nothing but whitespace, dollar signs and backslashes."""
    return not "".join(answer.split()).strip("$\\")


def _stated_values(sides: list[str]) -> list[str]:
    """Returns the values that `x = 1/3 ≈ 0.33` states. An equation that is false, or is the answer itself, has none."""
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
    if not _rounds_to(before, last, sides[-2], sides[-1]):
        return []
    # The rounded side is a decimal, so that `100 = 101` does not state both.
    return sides[-2:] if re.search(r"\.\d|%", sides[-1]) else sides[-1:]


def _rounds_to(exact: Value, rounded: Value, exact_text: str, rounded_text: str) -> bool:
    """Says whether two values agree to the last digit that the second shows, and to within 2%."""
    scale = _OTHER_READING["%"] if "%" in rounded_text and "%" not in exact_text else 1
    places = re.search(r"\.(\d+)", rounded_text)
    try:
        last_digit = 10.0 ** -len(places[1] if places else "")
        errors = (abs(exact.rough() / divisor - rounded.rough()) for divisor in (1, scale))
        return any(error < 0.999 * last_digit and error <= 0.02 * abs(rounded.rough()) for error in errors)
    except (OverflowError, ZeroDivisionError):
        return False


def _multiple(given: list[str], wanted: list[str]) -> Fraction:
    """Returns the factor that makes one relation of the other, once all terms are on the left, or 0 if none does."""
    first, second = (_exact(f"({sides[0]})-({sides[-1]})") for sides in (given, wanted))
    if first is None or second is None or not first.variables() or not second.variables():
        return Fraction(0)
    try:
        return (first / second).rational() or Fraction(0)
    except (NeedsSympy, ZeroDivisionError):
        return Fraction(0)


def _exact(text: str) -> Value | None:
    try:
        return evaluate(without_thousands(text))
    except (NeedsSympy, Malformed):
        return None


def _has_unknowns(text: str) -> bool:
    without_commands = re.sub(r"\\text\{[^{}]*\}|\\(?!theta)[A-Za-z]+", "", quantity(text).amount)
    return re.search(r"[A-Za-z]|\\theta", without_commands) is not None


def _have_distinct_names(items: Sequence[str]) -> bool:
    """Says whether each item assigns to its own name, as in `x = 1, y = 2`. `x_1` and `x_2` only number the roots."""
    names = {name_of(item).partition("_")[0] for item in items}
    return len(items) > 1 and "" not in names and len(names) == len(items)


def _chosen(text: str, other: str) -> str:
    """Returns the letter or the value of a choice such as `(C) 12`, whichever the other side gives."""
    choice = CHOICE_WITH_VALUE.fullmatch(text)
    if choice:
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
