"""The notation of answers: one spelling for the many ways to write each, and then an answer's parts and its unit.

Every function after `normalise` takes normalised text, except `currency`.
"""

import math
import re
import string
import unicodedata
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from mshep_rl.grading.arithmetic import Malformed, NeedsSympy, evaluate
from mshep_rl.grading.languages import LETTER, OR, SCRIPT, in_english, with_ascii_digits

FUNCTIONS = "arcsin|arccos|arctan|sinh|cosh|tanh|sin|cos|tan|cot|sec|csc|log|ln|exp|sqrt"
_CURRENCIES = "".join(char for char in map(chr, range(0xA3, 0x2100)) if unicodedata.category(char) == "Sc")

_SIGNS = str.maketrans(
    {"−": "-", "–": "-", "×": "*", "·": "*", "⋅": "*", "÷": "/", "⁄": "/", "°": "^\\circ ", "º": "^\\circ "}
    | {"π": "\\pi ", "√": "\\sqrt ", "∛": "\\sqrt[3]", "∞": "\\infty ", "±": "\\pm ", "∪": "\\cup ", "∈": "\\in "}
    | {"≤": "\\le ", "≥": "\\ge ", "≠": "\\ne ", "≈": "\\approx ", "∅": "\\emptyset ", "θ": "\\theta "}
    | {"ℝ": "\\mathbb{R}", "¢": " cents", "∖": "\\setminus "}
    | dict.fromkeys(_CURRENCIES, "")
)
_SUPERSCRIPTS = re.compile("[⁰¹²³⁴-⁹⁻]+")
_VULGAR = re.compile("[¼-¾⅐-⅞]")
_ARGUMENT = r"\s*(\d|[A-Za-z]|\\[A-Za-z]+|\{(?:[^{}]|\{[^{}]*\})*\})"
_CONTINENTAL = r"^(-?[1-9]\d{0,2}(?:(?:[. ]|\\,)\d{3})+(?:(?=\{?,)|\.\d{3}(?<=\..{7})))((?:,|\{,\})\d+)?(?![\d.,{])"
"""A number whose groups of digits cannot be read as in English, such as 1.234,5 or 1.234.567."""
_DOMAIN = r"[ ,{})]|\\(?:text|in|mathbb)|\^\{?\+|\b(?:reals?|numbers?|integers?|positive|in|[A-Za-z](?!\())\b"
_FOR_ALL = rf"(?:for (?:all|every|any|each)|\\forall|[a-z] ?\\in(?= ?\\mathbb ?\{{?R))(?:{_DOMAIN})+"
_RESPELLINGS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"\\\\(?:\[\w+\])?", r" \\cr "),  # First, so that no later pattern takes the second backslash for its own.
        (r"\\[A-Za-z]+(?=\d)", r"\g<0> "),
        (_CONTINENTAL, lambda number: re.sub(r"[^-\d]", "", number[1]) + re.sub(r"\{,\}|,", ".", number[2] or "")),
        (r"(?<=\d)\{,\}(?!(?:\d\d\{,\})*\d{3}(?!\d))|(?<=(?<![\d}])0)\{,\}|\{\{,\}\}", "."),
        (r"(?<=\d)\{[,.]\}|(?<=\d)(?:,\\!|\\,|\\ |[ '’])\s?(?=\d{3}(?![\d/]))(?<![^\d,]\d{4}.)", ""),
        (r"\b(?:R|US)(?=\\?\$ ?\d)|\bRs\b\.?", ""),
        (
            r"\\?\$|\\(?=\d)|\\[()\[\]!]|\\(?:left|right)(?:\.|(?![a-z]))|\\(?:[bB]igg?[lr]?|displaystyle|bf|rm)(?![a-z])",
            "",
        ),
        (r"\\[,;: ]|\\q?quad|~", " "),
        (r"\\(?:mathbf|boldsymbol|mathit|boxed|fbox|underline)(?![a-z])", ""),
        (r"\\(?:text(?:bf|it|rm|normal|sf|tt)?|mbox|mathrm|operatorname)\s*\{", r"\\text{"),
        (OR, " or "),
        (r"\\%|\s*\bper ?cent\b", "%"),
        (r"\\text\{\s*(\^\\circ\s*[CF]?)\s*\}", r"\1"),
        (r"\\backslash|\\smallsetminus", r"\\setminus"),
        (r"\\text\{([^{}A-Za-z]*|[ei])\}", r" \1 "),
        (r"\\text\{\s*(,?\s*(?:and|or))\s*\}", r" \1 "),
        (r"\\[dtc]frac", r"\\frac"),
        (r"\\[dt]binom", r"\\binom"),
        (r"\\(?:cdot|times|ast)(?![a-z])", "*"),
        (r"\\div(?![a-z])", "/"),
        (r"\*\*", "^"),
        # A comma before a unit is a decimal one. A sign may stand in brackets, and a Swahili unit comes first.
        (rf"^(-?\d+),(?!\d{{3}}(?!\d))(?=\d+ *(?:%|\\text|(?<= )(?!or|and)[A-Za-z]{{2}}|{SCRIPT})[^\d,]*$)", r"\1."),
        (r"(?<=\d) ?[(\[](%|\^\\circ *[CF]?|)[)\]]", r"\1"),
        (r"^(?:\\text\{ ?)?(dola|shilingi|saa|dakika|siku|mita|elfu|milioni)[ }]+([\d.,]+)$", r"\2 \1"),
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
        (r"\\\{ *([a-z])(?: *\\in *\\mathbb *\{?R\}?)? *(?:[|:]|\\mid|\\vert)(?=[^|]*\b\1\b)(.*?)\\\}", r"\2"),
        (rf"(=[^=]*?)(?:[ ,;(]|\\text\{{)*{_FOR_ALL}(?=$|or |and )|^{_FOR_ALL}:?(?=[a-z]\(.*=)", r"\1 "),
        (r"\\mathbb\s*\{?R\}?|(?:\\text\{)?[Aa]ll real numbers\}?", r"(-\\infty,\\infty)"),
        (r"(?<![\\A-Za-z])(?:inf|[Ii]nfinity|oo)\b", r"\\infty "),
        (rf"(?<![\\A-Za-z])(pi\b|(?:{FUNCTIONS})(?= ?[({{_^\d\\]| [a-z]\b))", r"\\\1"),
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
    text = with_ascii_digits(answer).strip()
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

_BETWEEN_MEMBERS = re.compile(r"(?:[,;] ?|\b)(?<!\\)(?:and|or)\b(?= ?[^A-Za-z ]| [A-Za-z]\b| [A-Z])|;")
_COMMA, _SPACED_COMMA = re.compile(r",(?!0\d\d(?!\d))"), re.compile(r",(?!\d)|(?<!\d),")
THOUSANDS = re.compile(r"(?<![\d.,])[1-9](?:\d{0,2}(?:,\d{3})+|\d?(?:,\d\d)+,\d{3})(?!\d)")  # Or India's 1,00,000.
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
        found = [piece for item in split(text, _BETWEEN_MEMBERS) if item for piece in _split_at_commas(item) if piece]
    return [signed for item in found for signed in _both_signs(unwrap(item))]


def entries(text: str, openers: str, closers: str) -> list[str] | None:
    """Returns the entries of a tuple or interval, or None. `(1,200)` has two, and so has `(1,200, 5)`."""
    inner = inside(text, openers, closers)
    if inner is None:
        return None
    found = _split_at_commas(inner) if ", " in inner else split(inner, _COMMA)
    return found if len(found) > 1 else None


def cells(text: str) -> list[list[str]] | None:
    """Returns the rows of a matrix, or None. A tuple or an interval is a column."""
    matrix = _MATRIX.fullmatch(text)
    if matrix:
        return [split(row, _CELL) for row in split(matrix[1].strip(), _ROW) if row]
    column = entries(text, "([", ")]")
    return [[entry] for entry in column] if column else None


def without_thousands(text: str) -> str:
    """Takes out the commas that separate thousands."""
    return THOUSANDS.sub(lambda number: number[0].replace(",", ""), text) if "," in text else text


def name_of(item: str) -> str:
    """Returns the `x` of `x = 3`, or the empty text if the item assigns to no name."""
    sides = split(item, _ASSIGNS)
    return sides[0] if len(sides) > 1 and is_name(sides[0], alone=True) else ""


def is_name(text: str, *, alone: bool = False) -> bool:
    """Says whether the text names what is asked for: `x`, `f(2)` and, unless `alone`, `a + b`; but not `2x + 3y`."""
    if _ONE_NAME.fullmatch(text):
        return True
    without_indices = re.sub(r"_\{?\w+|\(\d+\)", "", text)
    return not alone and not re.search(r"\d|^-", without_indices)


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
    parts = _WITHOUT_POINTS.fullmatch(re.sub(r"^[a-z] ?\\ne (.*)", r"(-\\infty,\\infty)-\\{\1\\}", text))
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


def _split_at_commas(text: str) -> list[str]:
    """Splits at commas. Those between digits separate thousands if all of them can, unlike in `2,9,140` or `0,100`."""
    pieces = split(text, _SPACED_COMMA)
    return split(text, _COMMA) if any(split(without_thousands(piece), _COMMA)[1:] for piece in pieces) else pieces


def _both_signs(item: str) -> list[str]:
    """Returns each value that an item with ± stands for."""
    if "\\pm" not in item:
        return [item]
    if "\\mp" not in item and item.count("\\pm") <= 4:  # Only a ∓ ties the signs together.
        return [signed for sign in "+-" for signed in _both_signs(item.replace("\\pm", sign, 1))]
    return [item.replace("\\pm", sign).replace("\\mp", other) for sign, other in ("+-", "-+")]


# Units. A unit may be left out, but two that are given must not clash.

_KNOWN = """
mm millimeter millimetre; cm centimeter centimetre; m meter metre; km kilometer kilometre; in inch inches; ft foot feet;
yd yard; mi mile; mg milligram; g gram; kg kilogram; oz ounce; lb pound; ton; ml milliliter millilitre; l liter litre;
gal gallon; cup; sec second; min minute; hr hour; day; week; month; yr year; dollar usd; cent pence; euro;
deg degree; rad radian; mph; kph; am; pm; north; south; east; west; kb; mb; gb; % percent
"""
_UNITS = {name: names.split()[0] for names in _KNOWN.split(";") for name in names.split()}
"""The short name of each unit, under each of its spellings."""
_SIZES: list[dict[str, float]] = [
    {"mm": 0.001, "cm": 0.01, "m": 1, "km": 1000, "in": 0.0254, "ft": 0.3048, "yd": 0.9144, "mi": 1609.344},
    {"mg": 0.001, "g": 1, "kg": 1000, "oz": 28.35, "lb": 453.6, "ton": 907_200},
    {"ml": 1, "l": 1000, "oz": 29.57, "cup": 236.6, "gal": 3785},
    {"sec": 1 / 3600, "min": 1 / 60, "hr": 1, "day": 24, "week": 168, "month": 730, "yr": 8760},
    {"cent": 1, "dollar": 100, "euro": 100},
    {"deg": 1, "rad": 57.3},
]
"""The relative sizes of the units of each kind."""
_SCALES = {"hundred": 100, "thousand": 1000, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_SCALES |= {"lakh": 10**5, "crore": 10**7, "myriad": 10**4}
_TO_TWENTY = """zero one two three four five six seven eight nine ten
eleven twelve thirteen fourteen fifteen sixteen seventeen eighteen nineteen twenty"""
NUMBER_WORDS = _TO_TWENTY.split()
_CHANGES_THE_VALUE = re.compile(
    r"\b(?:or|not|wrong|plus|minus|factorial|pi|root|half|halves|point|negative|below zero|at least|at most|thirds?|"
    rf"(?:four|fif|six|seven|eigh|nin|ten|hundred)ths?|(?:{'|'.join((*NUMBER_WORDS, *_SCALES))})s?)\b(?! grade)"
    r"|^(?:squared|cubed)"
)
_WORDS = re.compile(
    rf"(?P<amount>.*?[\d}})\]a-z!])\s*([(\[] ?)?(?P<words>(?:\\text\{{[^{{}}\d]*\}}|(?<=[\d}} (\[]){LETTER})"
    rf"(?:\\text\{{[^{{}}\d]*\}}|{LETTER}|[/.' ]|(?<=[a-z])-(?=[a-z]{{2}})|\^\{{[23]\}})*)(?(2)[)\]])"
)
_DEGREES = re.compile(
    r"(?P<amount>[^^]*(?:\^\{[^^]*)*?)\s*(?:\{\})?\^\\circ\s*"
    r"(?:(?:\\text\{ ?)?(?P<scale>[CFcf])(?:elsius|ahrenheit)?\}?)?"
)
_CURRENCY = re.compile(rf"(\\\$|[{_CURRENCIES}]|^[^$]*\$(?=[^$]*$)) ?[\d.]|\d[ \\,]*([{_CURRENCIES}])")
_BASE = re.compile(r"(?P<amount>-?[\dA-F]*\d[\dA-F.]*|\(\w+\))\s*_\{?(?P<base>\d+)\}?")
_ORDINAL = re.compile(r"(\d+)\^?\{?(?:\\text\{)?(?:st|nd|rd|th)\}*")
_FUNCTION = re.compile(r"\\(?!frac|sqrt|pi|overline)[a-z]+")


class Quantity(NamedTuple):
    amount: str
    unit: str = ""
    """The unit's short name. It is empty if there is no unit, or an unknown one in Latin letters, as "apples"."""


@lru_cache(maxsize=20_000)
def quantity(text: str) -> Quantity:
    """Divides a normalised answer into its amount and its unit. A text with no unit is all amount."""
    base = _BASE.fullmatch(text)
    if base:
        return Quantity(base["amount"].strip("()"), f"base {base['base']}")
    ordinal = _ORDINAL.fullmatch(text)
    if ordinal:
        return Quantity(ordinal[1])
    if "%" in text:
        amount, _, rest = text.partition("%")
        if rest and quantity(f"1 {rest.strip()}").amount != "1":
            return Quantity(text)
        return Quantity(amount.strip(), "%")
    angle = _DEGREES.fullmatch(text)
    if angle and not _FUNCTION.search(angle["amount"]):
        return Quantity(angle["amount"].strip(), f"deg {angle['scale'] or ''}".strip().lower())
    return _quantity_with_words(text)


def _quantity_with_words(text: str) -> Quantity:
    """Divides an answer whose unit is spelled out after the amount, as in `2.5 million square feet`."""
    parts = _WORDS.fullmatch(text)
    if not parts or not re.search(r"\d|\\pi", parts["amount"]):
        return Quantity(text)
    amount = parts["amount"]
    spelled = in_english(re.sub(r"\\text|[{}]", " ", parts["words"]).replace(".", "").lower())
    words = re.findall(f"{LETTER}+", spelled)
    before = text[: parts.start("words")]
    if not words or not (re.match(rf"\\text|{SCRIPT}", parts["words"]) or _is_a_word(words[0], before)):
        return Quantity(text)
    while words and words[0] in _SCALES:
        amount = f"({amount})*{_SCALES[words.pop(0)]}"
    if _CHANGES_THE_VALUE.search(" ".join(words)):
        return Quantity(text)
    return Quantity(amount, _unit(words, spelled))


def currency(answer: str) -> str:
    """Returns the unit that a sign gives, in an answer as it was written. A pair of `$` only marks maths."""
    found = _CURRENCY.search(answer)
    sign = (found[1] or found[2])[-1] if found else ""
    return {"$": "dollar", "€": "euro", "£": "lb", "¥": "元"}.get(sign, sign)


def clash(unit: str, other: str) -> bool:
    """Says whether two units are both given, and differ. Plain degrees agree with either scale of temperature."""
    return bool(unit and other) and not (f"{unit} ".startswith(f"{other} ") or other.startswith(f"{unit} "))


def conversion(unit: str, other: str) -> float | None:
    """Returns roughly how many of `other` make one `unit`, or None if they measure different things."""
    unit, _, power = unit.partition("^")
    other, _, other_power = other.partition("^")
    sizes = next((sizes for sizes in _SIZES if unit in sizes and other in sizes), None)
    return (sizes[unit] / sizes[other]) ** int(power or 1) if sizes and power == other_power else None


def _is_a_word(word: str, before: str) -> bool:
    """Says whether letters after a number are a word, and not a product of variables as in `4t` and `2 abc`."""
    if word in ("m", "g", "l", "sq") or (word in ("h", "s") and before.endswith("(")):
        return re.fullmatch(r"[\d.,]+ [(\[]?", before) is not None
    is_apart = before.endswith((" ", " (", " ["))
    return bool(_known_unit(word)) or (is_apart and len(word) > 2 and word not in string.ascii_lowercase)


def _known_unit(word: str) -> str:
    return _UNITS.get(word) or (_UNITS.get(word.removesuffix("s"), "") if len(word) > 2 else "")


def _unit(words: list[str], spelled: str) -> str:
    """Returns the short name of the unit that the words after an amount name, with any power, as in `cm^2`."""
    if words[:1] in (["dozen"], ["dozens"]):
        return "dozen"
    scale = re.fullmatch(r"deg\w* ([fc])|(?:deg\w* )?(?:(f)ahrenheit|(c)elsius)", " ".join(words))
    if scale:
        return f"deg {scale[scale.lastindex or 1]}"
    named = words[1:] if words[:1] in (["square"], ["sq"], ["cubic"]) else words
    unit = _known_unit(named[0]) if named else ""
    if not unit and named and re.match(SCRIPT, named[0]):
        return " ".join(named)  # It may be a measure that we have no word for, so it agrees only with itself.
    if not unit or (named[0] == "in" and len(named) > 1):  # The `in` of "12 in total" is no inch.
        return ""
    if unit in ("mph", "kph"):  # "Miles per hour" gives the unit `mi` too.
        return {"mph": "mi", "kph": "km"}[unit]
    power = re.match(r"(sq)|(cubic)", words[0]) or re.search(r"(squared|\^ 2)|(cubed|\^ 3)", spelled.partition("/")[0])
    return f"{unit}^{(power.lastindex or 1) + 1}" if power else unit
