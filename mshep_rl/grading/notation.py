"""The notation of answers: one spelling for the many ways to write each, and the parts of an answer in that spelling.

Every function after `normalise` takes normalised text.
"""

import math
import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache

from mshep_rl.grading.arithmetic import Malformed, NeedsSympy, evaluate

FUNCTIONS = "arcsin|arccos|arctan|sinh|cosh|tanh|sin|cos|tan|cot|sec|csc|log|ln|exp|sqrt"
OR = r"(?:或许|或者?|还是|也可能|可能是|也许|、|または|또는|\b(?:oder|ou|или)\b)(?:答案|说)?是?"
"""The word `or`, in other languages that models answer in."""

_SIGNS = str.maketrans(
    {"−": "-", "–": "-", "×": "*", "·": "*", "⋅": "*", "÷": "/", "⁄": "/", "°": "^\\circ ", "º": "^\\circ "}
    | {"π": "\\pi ", "√": "\\sqrt ", "∛": "\\sqrt[3]", "∞": "\\infty ", "±": "\\pm ", "∪": "\\cup ", "∈": "\\in "}
    | {"≤": "\\le ", "≥": "\\ge ", "≠": "\\ne ", "≈": "\\approx ", "∅": "\\emptyset ", "θ": "\\theta "}
    | {"ℝ": "\\mathbb{R}", "¢": " cents", "∖": "\\setminus "}
    | dict.fromkeys("€£¥₹\u200b", "")
)
_SUPERSCRIPTS = re.compile("[⁰¹²³⁴-⁹⁻]+")
_VULGAR = re.compile("[¼-¾⅐-⅞]")
_ARGUMENT = r"\s*(\d|[A-Za-z]|\\[A-Za-z]+|\{(?:[^{}]|\{[^{}]*\})*\})"
_RESPELLINGS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"\\\\(?:\[\w+\])?", r" \\cr "),  # First, so that no later pattern takes the second backslash for its own.
        (r"(?<=\d)(?:\{,\}|,\\!|\\,|\\ | )\s?(?=\d{3}(?![\d/]))(?<![^\d,]\d{4}.)", ""),
        (
            r"\\?\$|\\(?=\d)|\\[()\[\]!]|\\(?:left|right)(?:\.|(?![a-z]))|\\(?:[bB]igg?[lr]?|displaystyle|bf|rm)(?![a-z])",
            "",
        ),
        (r"\\[,;: ]|\\q?quad|~", " "),
        (r"\\(?:mathbf|boldsymbol|mathit|boxed|fbox|underline)(?![a-z])", ""),
        (r"\\(?:text(?:bf|it|rm|normal|sf|tt)?|mbox|mathrm|operatorname)\s*\{", r"\\text{"),
        (OR, " or "),
        (r"\\text\{\s*(\^\\circ\s*[CF]?)\s*\}", r"\1"),
        (r"\\backslash|\\smallsetminus", r"\\setminus"),
        (r"\\text\{([^{}A-Za-z]*|[ei])\}", r" \1 "),
        (r"\\text\{\s*(,?\s*(?:and|or))\s*\}", r" \1 "),
        (r"\\[dtc]frac", r"\\frac"),
        (r"\\[dt]binom", r"\\binom"),
        (r"\\(?:cdot|times|ast)(?![a-z])", "*"),
        (r"\\div(?![a-z])", "/"),
        (r"\*\*", "^"),
        (r"\\%|\s*\bper ?cent\b", "%"),
        (r"\^\s*\{\s*\\circ\s*\}|\\(?:text)?degree\b", r"^\\circ "),
        (r"\\leq(?:slant)?|<=", r"\\le "),
        (r"\\geq(?:slant)?|>=", r"\\ge "),
        (r"\\not ?=|(?<= )!=|\\neq", r"\\ne "),
        (r"\\not ?\\in\b", r"\\notin "),
        (r"(?<=\d) x (?=\d)", "*"),
        (r"\\lt\b", "<"),
        (r"\\gt\b", ">"),
        (r"\\langle", "("),
        (r"\\rangle", ")"),
        (r"\\varnothing|\\\{\s*\\\}", r"\\emptyset "),
        (r"\\mathbb\s*\{?R\}?|(?:\\text\{)?[Aa]ll real numbers\}?", r"(-\\infty,\\infty)"),
        (r"(?<![\\A-Za-z])(?:inf|[Ii]nfinity|oo)\b", r"\\infty "),
        (rf"(?<![\\A-Za-z])(pi\b|(?:{FUNCTIONS})(?= ?[({{_^\d\\]| [a-z]\b))", r"\\\1"),
        (r"\\(pi|infty|sqrt)(?=\d)", r"\\\1 "),
        (r"\\sqrt(\[\d+\])?\s*(?:(\d+(?:\.\d+)?|[A-Za-z])|\(((?:[^()]|\([^()]*\))*)\))", r"\\sqrt\1{\2\3}"),
        (r"\^\s*\(((?:[^()]|\([^()]*\))*)\)", r"^{\1}"),
        (r"\^\s*(-?\d+(?:\.\d+)?)(?![\d^])", r"^{\1}"),
        (r"(?<![\w.])(\d+(?:\.\d+)?)[eE]([-+]?\d+)$", r"\1*10^{\2}"),
        (r"\\begin\{(?:[pbB]?matrix\}|array\}\s*\{[^{}]*\})", r"\\begin{pmatrix}"),
        (r"\\end\{(?:[pbB]?matrix|array)\}", r"\\end{pmatrix}"),
        (r"\s+", " "),
    )
]
_BARE_FRACTION = re.compile(rf"\\frac{_ARGUMENT}{_ARGUMENT}")
_PLAIN = re.compile(r"-?\d+(?:\.\d+)?", re.ASCII)


@lru_cache(maxsize=20_000)
def normalise(answer: str) -> str:
    """Returns the answer in its one spelling, without markup that does not change its value."""
    if _PLAIN.fullmatch(answer):
        return answer
    text = answer.strip()
    if not text.isascii():
        text = _SUPERSCRIPTS.sub(lambda run: f"^{{{run[0]}}}", _VULGAR.sub(r" \g<0>", text))
        text = unicodedata.normalize("NFKC", text.translate(_SIGNS)).translate(_SIGNS)
    for pattern, replacement in _RESPELLINGS:
        text = pattern.sub(replacement, text)
    text = _BARE_FRACTION.sub(lambda parts: f"\\frac{_braced(parts[1])}{_braced(parts[2])}", text)
    if not text.endswith(".."):
        text = text.strip(" ,;").removesuffix(".")
    return unwrap(text)


def _braced(text: str) -> str:
    return text if text.startswith("{") else f"{{{text}}}"


# Brackets.

_BRACKET = re.compile(r"\\begin\{\w*\}|\\end\{\w*\}|[(\[{}\])]")


def unwrap(text: str) -> str:
    """Takes off braces, and `\\text{}`, that hold the whole."""
    text = text.strip()
    while (inner := inside(text.removeprefix("\\text"), "{", "}")) is not None:
        text = inner.strip()
    return text


def inside(text: str, openers: str, closers: str) -> str | None:
    """Returns what one pair of brackets around the whole text holds. They need not match, as in an interval."""
    if len(text) < 2 or text[0] not in openers or text[-1] not in closers:
        return None
    return text[1:-1] if next((end for _, end in _groups(text)), None) == len(text) else None


def split(text: str, separator: re.Pattern[str]) -> list[str]:
    """Splits the text as `separator.split` does, but never within brackets."""
    if not separator.search(text):
        return [text]
    masked = list(text)
    for start, end in _groups(text):
        masked[start:end] = "\0" * (end - start)
    pieces, start = [], 0
    for mark in separator.finditer("".join(masked)):
        pieces += [text[start : mark.start()].strip(), *mark.groups()]
        start = mark.end()
    return [*pieces, text[start:].strip()]


def depth(text: str) -> int:
    """Returns how deeply the brackets in the text are nested."""
    return max((level for _, level in _levels(text)), default=0)


def _levels(text: str) -> Iterator[tuple[re.Match[str], int]]:
    """Yields each bracket, and the depth after it."""
    level = 0
    for bracket in _BRACKET.finditer(text):
        level += 1 if bracket[0] in "([{" or bracket[0].startswith("\\begin") else -1
        yield bracket, level


def _groups(text: str) -> Iterator[tuple[int, int]]:
    """Yields the span of each outermost pair of brackets."""
    start = None
    for bracket, level in _levels(text):
        if start is None and level == 1:
            start = bracket.start()
        elif start is not None and level == 0:
            yield start, bracket.end()
            start = None


# The shapes of an answer: a list, an assignment, an interval, a tuple or a matrix.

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
_WITHOUT_POINTS = re.compile(r"(.*?) ?(?:\\setminus|-) ?(\\\{.*\\\})")
_ROW, _CELL = re.compile(r"\\cr"), re.compile("&")


def members(text: str) -> list[str]:
    """Returns the members of a list or set. A single value is a list of one, and each ± doubles it."""
    if text.startswith("\\{") and text.endswith("\\}") and inside(text[1:], "{", "}") is not None:
        found = entries(f"({text[2:-2]})", "(", ")") or [text[2:-2].strip()]
    else:
        found = [piece for item in split(text, _BETWEEN_MEMBERS) if item for piece in _split_unless_thousands(item)]
    return [signed for item in found for signed in _both_signs(unwrap(item))]


def entries(text: str, openers: str, closers: str) -> list[str] | None:
    """Returns the entries of a tuple or interval, or None. `(1,200)` has two, and so has `(1,200, 5)`."""
    inner = inside(text, openers, closers)
    if inner is None:
        return None
    found = split(inner, _SPACED_COMMA if ", " in inner else _COMMA)
    return found if len(found) > 1 else None


def cells(text: str) -> list[list[str]] | None:
    """Returns the rows of a matrix, or None. A tuple or an interval is a column."""
    matrix = _MATRIX.fullmatch(text)
    if matrix:
        return [split(row, _CELL) for row in split(matrix[1].strip(), _ROW) if row]
    column = entries(text, "([", ")]")
    return [[entry] for entry in column] if column else None


def name_of(item: str) -> str:
    """Returns the `x` of `x = 3`, or the empty text if the item assigns to no name."""
    sides = split(item, _ASSIGNS)
    return sides[0] if len(sides) > 1 and is_name(sides[0], alone=True) else ""


def is_name(text: str, *, alone: bool = False) -> bool:
    """Says whether the text names what is asked for: `x`, `f(2)` and, unless `alone`, `a + b`; but not `2x + 3y`."""
    if _ONE_NAME.fullmatch(text):
        return True
    if alone:
        return False
    without_indices = re.sub(r"_\{?\w+|\(\d+\)", "", text)
    return not re.search(r"\d|^-", without_indices)


def as_interval(text: str) -> str | None:
    """Rewrites an inequality such as `x > 2` as `(2, \\infty)`. Returns None for any other text."""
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
    """Rewrites `(0,9) \\setminus \\{4\\}` as `(0,4) \\cup (4,9)`. Returns None for any other kind of text."""
    parts = _WITHOUT_POINTS.fullmatch(text)
    if not parts:
        return None
    interval, removed = parts.groups()
    ends = entries(interval, "([", ")]") or []
    if len(ends) != 2:
        return None
    try:
        low, high = map(_place, ends)
        points = {_place(point): point for point in members(removed)}
    except (NeedsSympy, Malformed, ArithmeticError):
        return None
    opener = "(" if low in points else interval[0]
    closer = ")" if high in points else interval[-1]
    cuts = "".join(f"{points[place]}) \\cup ({points[place]}, " for place in sorted(points) if low < place < high)
    return f"{opener}{ends[0]}, {cuts}{ends[1]}{closer}"


def _place(number: str) -> float:
    """Returns where a number lies on the real line."""
    if "\\infty" in number:
        return -math.inf if number.startswith("-") else math.inf
    value = evaluate(number)
    if value.variables():
        raise Malformed
    return value.rough().real


def mirrored(inequality: list[str]) -> list[str]:
    """Returns the sides and signs of an inequality, as it reads from the right."""
    return [_MIRRORED.get(part, part) for part in reversed(inequality)]


def _is_variable(text: str) -> bool:
    return text not in ("\\pi", "\\infty", "e") and re.fullmatch(_VARIABLE, text) is not None


def _split_unless_thousands(item: str) -> list[str]:
    """Splits an item whose commas cannot separate thousands, such as `1234,567` or `0,100`."""
    return split(item, _COMMA) if "," in item and len(split(THOUSANDS.sub("0", item), _COMMA)) > 1 else [item]


def _both_signs(item: str) -> list[str]:
    """Returns each value that an item with ± stands for."""
    if "\\pm" not in item:
        return [item]
    if "\\mp" not in item and item.count("\\pm") <= 4:  # Only a ∓ ties the signs together.
        return [signed for sign in "+-" for signed in _both_signs(item.replace("\\pm", sign, 1))]
    return [item.replace("\\pm", sign).replace("\\mp", other) for sign, other in ("+-", "-+")]
