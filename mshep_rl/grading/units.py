"""The units of quantities. A unit may be left out, but two that are given must not clash."""

import re
import string
from functools import lru_cache
from typing import NamedTuple

_KNOWN = """
mm millimeter millimetre; cm centimeter centimetre; m meter metre; km kilometer kilometre; in inch inches; ft foot feet;
yd yard; mi mile; mg milligram; g gram; kg kilogram; oz ounce; lb pound; ton; ml milliliter millilitre; l liter litre;
gal gallon; cup; sec second; min minute; hr hour; day; week; month; yr year; dollar usd; cent pence; euro;
deg degree; rad radian; mph; kph; am; pm; north; south; east; west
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
_SCALES |= {"lakh": 10**5, "crore": 10**7}
_TO_TWENTY = """zero one two three four five six seven eight nine ten
eleven twelve thirteen fourteen fifteen sixteen seventeen eighteen nineteen twenty"""
NUMBER_WORDS = _TO_TWENTY.split()
_CHANGES_THE_VALUE = re.compile(
    r"\b(?:or|not|plus|minus|factorial|pi|root|half|halves|thirds?|(?:four|fif|six|seven|eigh|nin|ten|hundred)ths?|"
    rf"point|negative|below zero|at least|at most|(?:{'|'.join((*NUMBER_WORDS, *_SCALES))})s?)\b|^(?:squared|cubed)"
)
_WORDS = re.compile(
    r"(?P<amount>.*?[\d})\]a-z!])\s*(?P<words>(?:\\text\{[^{}\d]*\}|(?<=[\d} ])(?<!\\)[A-Za-z]+)"
    r"(?:\\text\{[^{}\d]*\}|[A-Za-z/.' ]|(?<=[a-z])-(?=[a-z]{2})|\^\{[23]\})*)"
)
_DEGREES = re.compile(
    r"(?P<amount>[^^]*(?:\^\{[^^]*)*?)\s*(?:\{\})?\^\\circ\s*"
    r"(?:(?:\\text\{ ?)?(?P<scale>[CFcf])(?:elsius|ahrenheit)?\}?)?"
)
_CHINESE = re.compile(r"(?P<amount>.*(?:[\d}]|\\pi)) ?\(?(?P<scale>[万亿]?)(?P<unit>[一-鿿/]*)(?<=[一-鿿])\)?")
_CHINESE_CHANGES_THE_VALUE = re.compile(
    "千(?![米克瓦])|[零一二两三四五六七八九十百万萬亿億兆半多余几不负非以之的左上点折成打]|方$"
)
_CHINESE_SCALES = {"万": 10**4, "亿": 10**8}
_CHINESE_UNITS = {"厘米": "cm", "米": "m", "千米": "km", "公里": "km", "克": "g", "千克": "kg", "度": "deg"}
_CHINESE_UNITS |= {"秒": "sec", "分钟": "min", "小时": "hr", "天": "day", "公斤": "kg"}
_CURRENCY = re.compile(r"(\\\$|[€£¥₹]|^[^$]*\$(?=[^$]*$)) ?[\d.]")
_BASE = re.compile(r"(?P<amount>-?[\dA-F]*\d[\dA-F.]*|\(\w+\))\s*_\{?(?P<base>\d+)\}?")
_ORDINAL = re.compile(r"(\d+)\^?\{?(?:\\text\{)?(?:st|nd|rd|th)\}*")
_FUNCTION = re.compile(r"\\(?!frac|sqrt|pi|overline)[a-z]+")


class Quantity(NamedTuple):
    """An answer, divided into its amount and its unit."""

    amount: str
    unit: str = ""
    """The unit's short name. It is empty if there is no unit, or one that we do not know, such as "apples"."""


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
    chinese = None if text.isascii() else _CHINESE.fullmatch(text)
    if chinese and not _CHINESE_CHANGES_THE_VALUE.search(chinese["unit"]):
        amount = chinese["amount"]
        if chinese["scale"]:
            amount = f"({amount})*{_CHINESE_SCALES[chinese['scale']]}"
        return Quantity(amount, _CHINESE_UNITS.get(chinese["unit"], chinese["unit"]))
    return _quantity_with_words(text)


def _quantity_with_words(text: str) -> Quantity:
    """Divides an answer whose unit is spelled out after the amount, as in `2.5 million square feet`."""
    parts = _WORDS.fullmatch(text)
    if not parts or not re.search(r"\d|\\pi", parts["amount"]):
        return Quantity(text)
    amount = parts["amount"]
    spelled = re.sub(r"\\text|[{}]", " ", parts["words"]).replace(".", "").lower()
    words = re.findall("[a-z]+", spelled)
    if not words or not (parts["words"].startswith("\\text") or _is_a_word(words[0], text[: parts.start("words")])):
        return Quantity(text)
    if words[0] in _SCALES:
        amount = f"({amount})*{_SCALES[words.pop(0)]}"
    if _CHANGES_THE_VALUE.search(" ".join(words)):
        return Quantity(text)
    return Quantity(amount, _unit(words, spelled))


def currency(answer: str) -> str:
    """Returns the unit that a sign gives, in an answer as it was written. A pair of `$` only marks maths."""
    found = _CURRENCY.search(answer)
    sign = found[1][-1] if found else ""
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
    if word in ("m", "g", "l"):
        return re.fullmatch(r"[\d.,]+ ", before) is not None
    return bool(_known_unit(word)) or (before.endswith(" ") and len(word) > 2 and word not in string.ascii_lowercase)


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
    if not unit or (named[0] == "in" and len(named) > 1):  # The `in` of "12 in total" is no inch.
        return ""
    if unit in ("mph", "kph"):  # "Miles per hour" gives the unit `mi` too.
        return {"mph": "mi", "kph": "km"}[unit]
    power = re.match(r"(sq)|(cubic)", words[0]) or re.search(r"(squared|\^ 2)|(cubed|\^ 3)", spelled.partition("/")[0])
    return f"{unit}^{(power.lastindex or 1) + 1}" if power else unit
