"""The numbers that other languages write in their own ways: CJK numerals, and commas and points with swapped roles."""

import re

_SCALES = {"亿億억": 10**8, "万萬만": 10**4, "千천": 1000, "百백": 100, "十": 10}
_SCALE, _DIGIT = f"[{''.join(_SCALES)}]", "[一二三四五六七八九两]"
_PIECE = rf"(?:\d|{_DIGIT}|零|(?!千[米克瓦]){_SCALE}|(?<=[만억]) (?=\d)|,(?=\d{{3}}))"
_MIXED = rf"(?<![\d.,])\d{{1,4}}{_SCALE}{{1,2}} ?(?=\d){_PIECE}{{1,24}}"
# Many words hold a numeral, as 一共 does. So one is read only where a value is due, and a lone one only at the end.
_SPELLED = rf"(?:^|(?<=[是为為は有{{])|(?<=: ))(?={_DIGIT}|十)(?:{_PIECE}{{2,24}}|.(?=[.}}]|です|$))"
_NUMERAL = re.compile(rf"(?:{_MIXED}|{_SPELLED})(?!{_PIECE}|\.\d)")
_UNCLEAR = re.compile(rf"{_DIGIT}{{2}}|(?!十){_SCALE}(?:\d|{_DIGIT})$|({_SCALE})[\d ]*\1")

_ONE_NUMBER = re.compile(r"([^\d(\[]*)(\d+)([.,]|\{,\})(\d+)([^\d,]*)")
_COMMA_LANGUAGE = re.compile(r"[à-öø-žẠ-ỹ]|[а-я]{3}|\b(?i:ist|sind|antwort|est|sont|es|het|adalah|cevap|risposta)\b")
_POINT_LANGUAGE = re.compile(r"\b(?:[Tt]he|and|are|[Ww]e)\b|[一-鿿]")
_SEVERAL_ROOTS = re.compile(r"(?i)lösungen|nullstellen|solu(?:tions|ciones|ções)|racines|ra[ií][cz]es|корни")
_ENGLISH_MARKS = re.compile(r"(?<![\d.])\d+\.\d\d?(?!\.?\d)|\b0\.\d|\d,\d{3},\d|\b(?:es|respuesta)\b")
"""Matches a number that only English writes so, or a word of Spanish, whose marks differ between countries."""


def with_cjk_in_digits(text: str) -> str:
    """Rewrites numerals such as `1万8000` and `四十八` in digits, but not `三百五`, which may be 350 or 305."""
    return _NUMERAL.sub(lambda found: found[0] if _UNCLEAR.search(found[0]) else str(_value(found[0])), text)


def _value(numeral: str) -> int:
    for signs, size in _SCALES.items():
        parts = re.split(f"[{signs}]", numeral, maxsplit=1)
        if len(parts) == 2:
            return (_value(parts[0]) or 1) * size + _value(parts[1])
    return int(numeral.translate(str.maketrans("一二三四五六七八九两", "1234567892", "零, ")) or 0)


def with_clear_mark(answer: str, ending: str) -> str:
    """Returns `7{,}5`, `2{{,}}375` or `1{.}250`, where the response's ending shows that its comma is a decimal one."""
    number = _ONE_NUMBER.fullmatch(answer)
    if not number or not _COMMA_LANGUAGE.search(ending) or _POINT_LANGUAGE.search(ending):
        return answer
    before, whole, mark, digits, after = number.groups()
    if len(digits) != 3 or len(whole) > 3 or whole == "0":  # The mark cannot separate thousands.
        is_swapped = mark == "," and not _SEVERAL_ROOTS.search(ending)
    elif digits.endswith("0" if mark == "." else "00") or whole + digits in ending:  # It does separate thousands.
        is_swapped = mark == "."
    else:  # Models write LaTeX as in English, in any language, so a plain mark in a box is no evidence.
        is_swapped = not _ENGLISH_MARKS.search(ending) and (mark == "{,}" or "boxed{" + answer not in ending)
        mark = "{,}" if mark == "," else mark  # In one pair of braces, it would still separate thousands.
    return f"{before}{whole}{{{mark}}}{digits}{after}" if is_swapped else answer
