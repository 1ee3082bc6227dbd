"""The markup that a model writes around its reasoning: numbered markers, titles, rules and tags."""

import re
from collections.abc import Iterator

from mshep_rl.steps.thinking import CONTROL_TOKEN, ThinkTags, tag_patterns

_STEP = (
    "(?:step|schritt|[ée]tap[ea]?|pass?o|passaggio|pas|pasul|stap|steg|skridt|trinn?|vaihe|askel|krok|korak|lépés"
    "|adım|langkah|hakbang|hatua(?: ya)?|bước|шаг|этап|крок|стъпка|корак|βήμα|步[骤驟]?|ステップ|手順|단계|스텝"
    "|ขั้น(?:ตอน)?(?:ที่)?|चरण|कदम|स्टेप|पायरी|ধাপ|পদক্ষেপ|படி|దశ|ಹಂತ|ഘട്ടം|પગલું|(?:ال)?خطوة|مرحل[هہ]|گام|שלב|צעד)"
)
_NUMBER = r"(?:\d+|[一二三四五六七八九十①-⑳]+|(?<= )(?-i:[IVX]+)\b)"
_NUMBERED = rf"(?:{_STEP}[^\S\n]*(?:[#№]|n[°º])? ?{_NUMBER}|(?:第|제)? ?{_NUMBER}[.-]? ?{_STEP})"
MARKER = re.compile(
    rf"(?:[\W_]|<\w+>|\\\w+\*?\{{){{0,40}}{_NUMBERED}[\s*_]*(?:[:：)）】\]}}、，।]|[.．](?!\d)|[-–—] |</|$)"
    rf"|\s*(?:#|\*\*)\W{{0,20}}{_NUMBERED}\b",
    re.IGNORECASE,
)
"""The start of a line that numbers a step, such as `Step 1:`, `### Шаг 2`, `步骤3：` or `第四步，`."""

_TOOL_TAG = re.compile(
    r"[<\[](/?)((?:\w+[_:])?(?:code|python|tool|function|output|result|interpreter|search|information|observation"
    r"|execut(?:e|ion)|sandbox|script|bash|sql|query|calculator|asy|pre|table)s?(?:_\w+)?)(?:[ =][^<>\n]{0,200})?[>\]]",
    re.IGNORECASE,
)
_TAG = re.compile(
    r"""</?[a-z][\w:-]*(?: +[\w-]+=(?:"[^"\n]*"|'[^'\n]*'|\w+))* */?>|<!--[^<>]*-->|&#?\w+;"""
    rf"|^[ \t]*(?:```+|~~~+)[\w+]*\r?$|{CONTROL_TOKEN}|\\(?:begin|end|[vh]space|rule)\*?(?:\{{[^{{}}\n]*\}})+"
    r"|\\(?:hline|(?:h|top|mid|bottom)rule|new(?:line|page)|(?:big|med|small)skip|noindent|item|qed|blacksquare)\b",
    re.IGNORECASE | re.MULTILINE,
)
_TITLE = re.compile(
    r"^(?:[ \t>]*#{1,6}[ \t].*"
    # A whole line in bold, in italics or in a title's brackets, perhaps as an item of a list.
    r"|[^\w\n]{0,12}?(?:\d+[.)] +)?(?:(\*{1,3}|_{1,3})[^*_\s](?:(?!\1).)*\1|【.*】"
    r"|\\(?:(?:sub)*section|paragraph|textbf)\*?\{[^{}\n]*\}|<(h\d|b|strong|em|summary|th)\b[^<\n]*>.*</\2>)[^\w\n]*"
    # An underlined line, a table's header, and a marker or an item's number with nothing after it.
    r"|.+(?=\n(?:={3,} *|-{4,} *|(?=.*\|)(?=.*-)[ :|-]+)\r?$)"
    rf"|[^\w\n]{{0,12}}{_NUMBERED}[^\w\n]*|[ \t]*\(?\d\d?[.)][ \r]*)$",
    re.IGNORECASE | re.MULTILINE,
)
_NUMBERING = re.compile(
    rf"[\W_]*(?:{_NUMBERED}\W*|[^\s\d:]+(?: ?\d+| [A-Z]) ?[:：]|[^\s\d:]+ \d+\W*$"
    r"|\d+(?:\.\d+)*[.)、] |\d+(?:\.\d+)+ (?=(?-i:[A-Z])))",
    re.IGNORECASE,
)
"""The start of a title that only numbers it, such as `Step 2:`, `Case B:` or `1.3.`"""
_RESULT = re.compile(
    r"[=≈≠≤≥]|\\boxed|answer(?: is\b|\W*:)\W*\w|[:：]\W*(?:\d|[A-Z]\W*$)"
    r"|(?:\b(?:is|are|gives|get)\b|是)\W*\d[\d.,]*\W*$",
    re.IGNORECASE,
)
"""A relation, a box, or a value that is stated."""
_VALUE = re.compile(r"\W*\d[\d.,/]* ?\S{0,10}\W*|(?:\\[a-z]+\b|[a-zA-Zα-ω](?![^\W\d])|[\d_\W])*")
"""A number with its unit, or a formula with no words."""
_BODY = re.compile(rf"\s*(?!{_NUMBERED})(?:[\w$\\]|[-*] \w|[-*] [$*]+\w)", re.IGNORECASE)
"""The start of the text under a title, as against another title or a rule."""
_LONGEST_TITLE = 120
_VISIBLE = re.compile(r"[^\W_]")
_CLOSER = re.compile(r"</[^<>]*>|\\end\{[^{}]*\}|[^\w$`~\[]|_")


def tool_blocks(text: str) -> Iterator[tuple[int, int]]:
    """Yields the span of each closed pair of tags around a program, a tool's call or output, or a table."""
    opened: dict[str, int] = {}
    for tag in _TOOL_TAG.finditer(text):
        if not tag[1]:
            opened[tag[2]] = tag.start()
        elif tag[2] in opened:
            yield opened.pop(tag[2]), tag.end()


def bare_pieces(text: str, spans: list[tuple[int, int]], think_tags: ThinkTags | None) -> Iterator[tuple[bool, bool]]:
    """Yields for each span whether it is bare markup, and whether that only closes what came before, as a rule does."""
    opening, closing = tag_patterns(think_tags)
    # Markup is overwritten with spaces, so that positions stay.
    said = _TITLE.sub(lambda title: title[0] if _says_something(title) else _blank(title), text)
    for pattern in (closing, opening, _TAG):
        said = pattern.sub(_blank, said)
    for start, end in spans:
        is_bare = not _VISIBLE.search(said, start, end)
        yield is_bare, is_bare and not _CLOSER.sub("", closing.sub("", text[start:end]))


def _says_something(title: re.Match[str]) -> bool:
    """Says whether a line that is set as a title holds reasoning or an answer."""
    line = title[0]
    if re.fullmatch(r"#### (?:\d+\.|yes|no|true|false)\s*", line, re.IGNORECASE):  # This is GSM8K's form of an answer.
        return True
    words = re.sub(r"[*#]|^\s*\(?\d\d?[.)]\s*$", "", _TAG.sub("", line)).strip()
    if len(words) > _LONGEST_TITLE:
        return True
    numbering = _NUMBERING.match(words)
    if numbering:  # `Case 1: x = 0` only announces the text that stands under it.
        return bool(_RESULT.search(words, numbering.end())) and not _BODY.match(title.string, title.end())
    is_sentence = words.endswith((".", "。", "।")) and len(words.encode()) > 20
    return is_sentence or bool(_RESULT.search(words) or (_VALUE.fullmatch(words) and _VISIBLE.search(words)))


def _blank(match: re.Match[str]) -> str:
    return " " * len(match[0])
