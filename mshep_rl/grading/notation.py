"""Gives the many ways to write one answer a single spelling, and finds the parts of that."""

import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache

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


def _braced(text: str) -> str:
    return text if text.startswith("{") else f"{{{text}}}"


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
_BRACKET = re.compile(r"\\begin\{\w*\}|\\end\{\w*\}|[(\[{}\])]")
_PLAIN = re.compile(r"-?\d+(?:\.\d+)?", re.ASCII)


@lru_cache(maxsize=20_000)
def normalise(answer: str) -> str:
    if _PLAIN.fullmatch(answer):
        return answer
    text = answer.strip()
    if not text.isascii():
        text = _SUPERSCRIPTS.sub(lambda run: f"^{{{run[0]}}}", _VULGAR.sub(r" \g<0>", text))
        text = unicodedata.normalize("NFKC", text.translate(_SIGNS)).translate(_SIGNS)
    for pattern, replacement in _RESPELLINGS:
        text = pattern.sub(replacement, text)
    text = _BARE_FRACTION.sub(lambda parts: f"\\frac{_braced(parts[1])}{_braced(parts[2])}", text)
    return unwrap(text.strip(" ,;").removesuffix(".") if not text.endswith("..") else text)


def unwrap(text: str) -> str:
    """Takes off braces, and `\\text{}`, that hold the whole."""
    text = text.strip()
    while (inner := inside(text.removeprefix("\\text"), "{", "}")) is not None:
        text = inner.strip()
    return text


def inside(text: str, openers: str, closers: str) -> str | None:
    """What one pair of brackets around the whole text holds. They need not match, as an interval's do not."""
    if len(text) < 2 or text[0] not in openers or text[-1] not in closers:
        return None
    return text[1:-1] if next((end for _, end in _groups(text)), None) == len(text) else None


def split(text: str, separator: re.Pattern[str]) -> list[str]:
    """Like `separator.split`, but never within brackets."""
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
    """Each bracket, and the depth after it."""
    level = 0
    for bracket in _BRACKET.finditer(text):
        level += 1 if bracket[0] in "([{" or bracket[0].startswith("\\begin") else -1
        yield bracket, level


def _groups(text: str) -> Iterator[tuple[int, int]]:
    """The outermost bracketed stretches."""
    start = None
    for bracket, level in _levels(text):
        if start is None and level == 1:
            start = bracket.start()
        elif start is not None and level == 0:
            yield start, bracket.end()
            start = None
