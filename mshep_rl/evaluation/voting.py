"""Decides which of a problem's answers vote together, without looking at the gold answer.

The groups do not depend on the order of the candidates. So that not every pair is compared, each answer gets keys that
an equal answer would share. A key only says which answers are worth comparing: the grader still decides.
"""

import cmath
import math
import re
import string
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, lru_cache

from mshep_rl.errors import UserCodeError
from mshep_rl.grading import Verdict, grade_answer
from mshep_rl.grading.arithmetic import Malformed, NeedsSympy, Polynomial, TooCostly, evaluate
from mshep_rl.grading.equivalence import CHOICE_WITH_VALUE, DEEPEST_NESTING, LONGEST_ANSWER, plainly_same
from mshep_rl.grading.notation import (
    NUMBER_WORDS,
    as_interval,
    as_union,
    cells,
    currency,
    depth,
    members,
    normalise,
    quantity,
    split,
    unwrap,
    without_thousands,
)
from mshep_rl.grading.symbolic import Symbolic
from mshep_rl.records import Solution
from mshep_rl.tasks import Task

Votes = Sequence[int | None]
"""For each candidate, a number that those with equivalent answers share. It is None if it states no answer."""
Same = Callable[[str, str], bool]

_LEADERS = 16
"""Under a user's checker, every answer is compared with so many of the most frequent answers."""
_IMPOSSIBLE_ANSWER = "\ue000\ue001"
_POINT = {letter: 0.5 + math.sqrt(k + 2) / 7 for k, letter in enumerate(string.ascii_letters)}
_POINT |= {"e": math.e, "\\pi": math.pi, "\\infty": 1e30}
"""The values of the letters at which an expression is evaluated."""
_ROUNDING = 1e-13
_SIDES = re.compile(r"=|\\approx|\\in(?![a-z])")
_PARTS = re.compile(r"\\cup|<|>|\\le\b|\\ge\b")
_ENDLESS = re.compile(r"\\(?:sum|prod|int|lim)|dots|\.\.\.")
"""Matches sums, limits and the like. SymPy may take minutes over them, so a vote never gives them to it."""


class MathsVotes:
    """Groups answers by the grader for maths."""

    def __init__(self) -> None:
        self.timeouts = 0
        """How often an answer passed a limit of the grader's. Such an answer votes only with its own text."""

    def cast(self, answers: Sequence[str | None]) -> Votes:
        return _group(answers, self._same, self._keys)

    def _same(self, answer: str, other: str) -> bool:
        if _ENDLESS.search(answer) or _ENDLESS.search(other):
            return plainly_same(answer, other)
        verdict = grade_answer(answer, other)
        self.timeouts += verdict.reason == "timeout"
        return verdict.correct

    def _keys(self, answer: str) -> Iterable[Hashable]:
        try:
            return _maths_keys(answer)
        except TooCostly:
            self.timeouts += 1
            return ()


def checked_votes(candidates: Sequence[Solution], verdicts: Sequence[Verdict], task: Task) -> Votes:
    """Returns each candidate's vote under a user's checker.

    Answers with equal text vote together. A checker that returns a Verdict has chosen that text itself. With a checker
    that says only yes or no, two answers also vote together if it accepts each with the other as the gold answer.
    To ask about every pair would take quadratic time. So two answers are compared only if they differ just in case and
    spacing, or if both are the same as one of the leading answers.
    """
    counts = Counter[str]()
    stated_by: dict[str | None, Solution] = {}
    for verdict, candidate in zip(verdicts, candidates, strict=True):
        if verdict.answer is not None:
            counts[verdict.answer] += candidate.copies
        if verdict.reason == "yes_or_no":
            stated_by[verdict.answer] = candidate

    @cache
    def accepts(answer: str, gold: str) -> bool:
        candidate = stated_by[answer]
        try:
            return task.check(candidate.model_copy(update={"answer": gold}), candidate.text).correct
        except UserCodeError:  # We made this gold answer up, and the checker need not be able to read it.
            return False

    def compares_with_gold(answer: str) -> bool:
        # A checker that runs tests ignores the gold answer. Asking it would gather all right answers into one vote.
        return answer in stated_by and not accepts(answer, _IMPOSSIBLE_ANSWER) and accepts(answer, answer)

    def same(answer: str, other: str) -> bool:
        if not (compares_with_gold(answer) and compares_with_gold(other)):
            return False
        return accepts(answer, other) and accepts(other, answer)

    leaders = _leaders(counts, same)

    def keys(answer: str) -> list[str]:
        without_case_or_spaces = "".join(answer.casefold().split())
        return [without_case_or_spaces, *(leader for leader in leaders if same(answer, leader))]

    return _group([verdict.answer for verdict in verdicts], same, keys)


def _group(answers: Sequence[str | None], same: Same, keys: Callable[[str], Iterable[Hashable]]) -> Votes:
    """Returns a group's number for each answer. Only answers that share a key are compared.

    The most specific answers found the groups. One that fits several, as `5` fits `5 cm` and `5 m`, joins neither.
    """
    founders_by_key: dict[Hashable, list[str]] = defaultdict(list)
    founder_of: dict[str, str] = {}
    ambiguous: set[str] = set()
    for answer in sorted({answer for answer in answers if answer is not None}, key=_most_specific_first):
        own_keys = list(keys(answer))
        worth_comparing = sorted({founder for key in own_keys for founder in founders_by_key[key]})
        fitting = [founder for founder in worth_comparing if same(answer, founder)]
        if len(fitting) > 1:
            fitting = [founder for founder in fitting if founder in ambiguous]
            ambiguous.add(answer)
        if fitting:
            founder_of[answer] = fitting[0]
        else:
            founder_of[answer] = answer
            for key in own_keys:
                founders_by_key[key].append(answer)
    numbers: dict[str, int] = {}
    return [None if answer is None else numbers.setdefault(founder_of[answer], len(numbers)) for answer in answers]


def _most_specific_first(answer: str) -> tuple[bool, bool, bool, int, str]:
    """Returns a sort key. A percentage has two readings, as `50%` is `50` and `0.5`, so it comes last."""
    unit = ""
    if len(answer) <= LONGEST_ANSWER:
        unit = quantity(normalise(answer)).unit or currency(answer)
    has_two_readings = unit in ("%", "dozen")
    return has_two_readings, not unit, "=" not in answer, len(answer), answer


def _leaders(counts: Counter[str], same: Same) -> list[str]:
    """Returns a text of each answer that has over 1 / (_LEADERS + 1) of the votes, however many wordings share them.

    This is Misra and Gries's count of frequent items. With at most _LEADERS different answers, it returns them all.
    """
    leads: dict[str, int] = {}
    for answer in sorted(counts):
        leader = next((other for other in leads if same(answer, other)), answer)
        leads[leader] = leads.get(leader, 0) + counts[answer]
        if len(leads) > _LEADERS:
            least = min(leads.values())
            leads = {other: lead - least for other, lead in leads.items() if lead > least}
    return list(leads)


# The keys of an answer in maths, which are made of the numbers in it


@lru_cache(maxsize=100_000)
def _maths_keys(answer: str) -> frozenset[Hashable]:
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
        keys |= _maths_keys(choice[1] or choice[2]) | _maths_keys(choice[3])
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
    amount = without_thousands(amount).replace(":", "/")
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
        return None if _ENDLESS.search(expression) else Symbolic().value(expression, _POINT)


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
