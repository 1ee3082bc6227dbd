"""The shapes that a normalised answer can have: a list, an assignment, an interval, a tuple or a matrix."""

import math
import re

from mshep_rl.grading.arithmetic import Malformed, evaluate
from mshep_rl.grading.exact import NeedsSympy
from mshep_rl.grading.notation import inside, split, unwrap

# A comma before exactly three digits, with no space, separates thousands.
_BETWEEN_MEMBERS = re.compile(
    r"(?:[,;] ?|\b)(?<!\\)(?:and|or)\b(?= ?[^A-Za-z ]| [A-Za-z]\b| [A-Z])|;|,(?!\d{3}(?!\d))|(?<!\d),"
)
_COMMA, _SPACED_COMMA = re.compile(","), re.compile(r",(?!\d{3}(?!\d))|(?<!\d),")
THOUSANDS = re.compile(r"(?<![\d.,])[1-9]\d{0,2}(?:,\d{3})+(?!\d)")
_ASSIGNS = re.compile(r"=|\\in(?![a-z])")
ORDER = re.compile(r"(<|>|\\le\b|\\ge\b)")
_MIRRORED = {"<": ">", ">": "<", "\\le": "\\ge", "\\ge": "\\le"}
_VARIABLE = r"(?:[A-Za-z]|\\[a-z]+)(?:_(?:\w|\{[\w, ]+\}))?"
_ONE_NAME = re.compile(
    rf"\{{?{_VARIABLE}\}}?(?:\^\{{-1\}}|')? ?(?:\([^()]*\))?|\([a-z](?:, ?[a-z])+\)|\\text\{{[^{{}}]*\}}"
)
_MATRIX = re.compile(r"[(\[]? ?\\begin\{pmatrix\}(.*)\\end\{pmatrix\} ?[)\]]?")
_LESS_POINTS = re.compile(r"(.*?) ?(?:\\setminus|-) ?(\\\{.*\\\})")
_ROW, _CELL = re.compile(r"\\cr"), re.compile("&")


def members(text: str) -> list[str]:
    """The members of a list or set. A single value is a list of one, and each ± doubles it."""
    if text.startswith("\\{") and text.endswith("\\}") and inside(text[1:], "{", "}") is not None:
        found = entries(f"({text[2:-2]})", "(", ")") or [text[2:-2].strip()]
    else:
        found = [piece for item in split(text, _BETWEEN_MEMBERS) if item for piece in _unless_thousands(item)]
    return [signed for item in found for signed in _both_signs(unwrap(item))]


def entries(text: str, openers: str, closers: str) -> list[str] | None:
    """Those of a tuple or interval. `(1,200)` has two, and so has `(1,200, 5)`."""
    if (inner := inside(text, openers, closers)) is None:
        return None
    found = split(inner, _SPACED_COMMA if ", " in inner else _COMMA)
    return found if len(found) > 1 else None


def cells(text: str) -> list[list[str]] | None:
    """A matrix by rows. A tuple or an interval is a column."""
    if matrix := _MATRIX.fullmatch(text):
        return [split(row, _CELL) for row in split(matrix[1].strip(), _ROW) if row]
    column = entries(text, "([", ")]")
    return [[entry] for entry in column] if column else None


def name_of(item: str) -> str:
    """The `x` of `x = 3`, or nothing."""
    sides = split(item, _ASSIGNS)
    return sides[0] if len(sides) > 1 and is_name(sides[0], alone=True) else ""


def is_name(text: str, alone: bool = False) -> bool:
    """Whether it names what is asked for: `x`, `f(2)` and, unless `alone`, `a + b`; but not `2x + 3y`."""
    return bool(_ONE_NAME.fullmatch(text)) or not (alone or re.search(r"\d|^-", re.sub(r"_\{?\w+|\(\d+\)", "", text)))


def as_interval(text: str) -> str | None:
    """`x > 2` is `(2,\\infty)`."""
    parts = split(text, ORDER)
    if len(parts) not in (3, 5):
        return None
    if {*parts[1::2]} <= {">", "\\ge"}:
        parts = mirrored(parts)
    if len(parts) == 3:
        parts = ["-\\infty", "<", *parts] if _is_variable(parts[0]) else [*parts, "<", "\\infty"]
    low, left, variable, right, high = parts
    if not _is_variable(variable) or not {left, right} <= {"<", "\\le"}:
        return None
    return f"{'(' if left == '<' else '['}{low}, {high}{')' if right == '<' else ']'}"


def as_union(text: str) -> str | None:
    """`(0,9) \\setminus \\{4\\}` is `(0,4) \\cup (4,9)`."""
    if not (parts := _LESS_POINTS.fullmatch(text)) or len(ends := entries(parts[1], "([", ")]") or []) != 2:
        return None
    try:
        low, high = map(_place, ends)
        points = {_place(point): point for point in members(parts[2])}
    except (NeedsSympy, Malformed, ArithmeticError):
        return None
    opener, closer = "(" if low in points else parts[1][0], ")" if high in points else parts[1][-1]
    cuts = "".join(f"{points[place]}) \\cup ({points[place]}, " for place in sorted(points) if low < place < high)
    return f"{opener}{ends[0]}, {cuts}{ends[1]}{closer}"


def _place(number: str) -> float:
    if "\\infty" in number:
        return -math.inf if number.startswith("-") else math.inf
    if (value := evaluate(number)).variables():
        raise Malformed
    return value.rough().real


def mirrored(inequality: list[str]) -> list[str]:
    """The same one, read from the right. It comes as its sides and signs."""
    return [_MIRRORED.get(part, part) for part in reversed(inequality)]


def _is_variable(text: str) -> bool:
    return text not in ("\\pi", "\\infty", "e") and re.fullmatch(_VARIABLE, text) is not None


def _unless_thousands(item: str) -> list[str]:
    """`1234,567` and `0,100` are lists after all."""
    return split(item, _COMMA) if "," in item and len(split(THOUSANDS.sub("0", item), _COMMA)) > 1 else [item]


def _both_signs(item: str) -> list[str]:
    if "\\pm" not in item:
        return [item]
    if "\\mp" not in item and item.count("\\pm") <= 4:  # Only a ∓ ties the signs together.
        return [signed for sign in "+-" for signed in _both_signs(item.replace("\\pm", sign, 1))]
    return [item.replace("\\pm", sign).replace("\\mp", other) for sign, other in ("+-", "-+")]
