"""The values in a sentence, and which of them it gives as its answer. The gold answer has no say in that."""

import re
from dataclasses import dataclass

from mshep_rl.grading.languages import DENIED_AFTER, DENIED_BEFORE, JOINS, LETTER, MINUS, OR, SCRIPT, in_english
from mshep_rl.grading.notation import FUNCTIONS, NUMBER_WORDS, conversion, quantity

# Maths between delimiters. A `$` before a digit is a currency sign, unless a `$` closes it with no prose between.
_DELIMITED = (
    r"\\\(.*?\\\)|\\\[.*?\\\]|\$\$.*?\$\$|(?<!\\)\$(?![\d.])(?:[^$\\]|\\.)+\$"
    rf"|(?<!\\)\$(?:[^$\\ \n]|\\.| (?!{LETTER}{{2,}} ))+\$(?!\d)"
)
_TOKEN = re.compile(
    r"(?P<remark>\d+-[a-z]{3,}(?= [a-z])|(?<= )\((?!or\b|maybe\b)(?=[^()]* [a-z]{3,}[ )])(?![^()]* or )[^()\\]*\)"
    r"|(?<=\d)/(?:hr|yr|lb|kg|min|hour|day|week|month|year|mile|pound|person)\b|(?<=\d)['’][a-zıü]{2,}"
    r"|\bo['’]clock|\b[A-Z]-[a-z]{3,}|[\u2600-\u27bf\ufe0f\U0001f300-\U0001faff])|"
    rf"(?P<maths>{_DELIMITED}|\{{[^{{}}]*\}}|\\(?:triangle|angle) [A-Z]+"
    rf"|\\(?:[A-Za-z]+|.)|(?:{FUNCTIONS}|pi)(?![A-Za-z])|"
    r"\d+(?:[.,]\d+)*(?:[A-Za-z]{1,2}\b)?)"
    rf"|(?P<word>{SCRIPT}+|(?<=\d )[eoy](?= \d)|"
    r"(?<![-+*/^=(])[^\W\d_π²³¼-¾]{2,}(?:['’-][^\W\d_]+)*(?![+/^=]|\*\w)|[ap]\.m\.|[^\W\d_π]{3,}"
    r"|[À-ÖØ-öø-ÿ]|(?<![\w'’(])(?:a|A|I)(?= [A-Za-z]{2}|['’]))"
    r"|(?P<bold>(?<![\w)])\*\*|\*\*(?![\w(-])|__)|\S",
    re.DOTALL,
)
_SENTENCE = re.compile(
    rf"(?:{_DELIMITED}|\\begin\{{.*?\\end\{{|\\text\{{[^{{}}]*\}}|\\!|[ap]\.m\.(?! [A-Z])"
    r"|[^\n.!?]|[.!?](?![\s*]|$))*",
    re.DOTALL,
)
_PUNCTUATION = ' \t\r\n.,;:!?*_"“”`、'
_MARK_BEFORE_DIGIT = re.compile(r"\.\d|(?<=[a-z] )\* \$?\d")
_JOINS = re.compile(
    r"(?:[a-z]+ ){0,3}?[,;( ]*(?:or|and/or)(?: [a-z]+){0,3}|(?:[a-z]+ ){0,2}?[,; ]*and"
    rf"|{LETTER}* ?{JOINS}|[a-z]*[,;] ?(?:maybe|perhaps|possibly)?|times|plus|minus|to|(?:divided|multiplied) by"
    r"|vs\.?|versus|(?:raised )?to the power(?: of)?|raised to|choose|(?:with (?:a )?)?remainder(?: of)?"
)
_OF_A_BARE_NUMBER = re.compile(r"out of|in|over|de(?: cada)?|su|van|(?:more|less|fewer) than|percent of")
_OPERATOR = re.compile(r"[+*×÷=]|[-/x] [$\d]|\\(?:times|cdot|div)")
_ASIDE = re.compile(r"(?<!and )(?<!but )\b(?:which|because|since|when|if|assuming|given that|after \w+ing)\b")
_RESUMES = re.compile(r"\b(?:so|then|therefore|thus|hence)\b|, (?:and|but)\b")
_OPEN_ENDED = re.compile(rf"(?:[a-z]+ )?or (?:more|less|fewer|greater|higher|lower|{'|'.join(NUMBER_WORDS)})\b")
_DOUBT = re.compile(rf"\b(?:or|maybe|perhaps|possibly|alternatively|otherwise|either|could|might|may)\b|{OR}", re.I)
_DENIAL = re.compile(
    r"(?:\bnot|n't|\bnever|(?:more|less|greater|fewer) than|between|root of|twice|half of)(?: (?:be|equal|to))* ?$"
    r"|(?:not|n't) (?:have|get|buy|make|need|cost)$|\b(?:cannot|can't|unable to) (?:solve|determine|answer)\b"
)
_DENIED_BEFORE = re.compile(
    rf"(?:\bis (?:\w+ly )?not|isn't|, not|nswer \w+ ?(?:not|'t) be|{DENIED_BEFORE})[\s*$\\(\[]*$"
)
_DENIED_AFTER = re.compile(rf"[ *$\\)\]]*(?:is (?:wrong|incorrect)|{DENIED_AFTER})")
_COPULA = re.compile(
    r"(?:\b(?:is|are|was|were|be|equals?|get|gives|(?:total|sum) of)|:)"
    r"(?: (?:approximately|about|exactly|just|equal to|at least|simply))? ?$"
)
_CIRCUMSTANCE = re.compile(
    r"\b(?:in|for|after|before|over|of|on|with|within|per|than|from|all|the|each|every|when|where|if|these|those|"
    r"her|his|their|its|step|day|week|during|given|additional|[a-z]{3,}ing|first|last|next|other|base|and|buy|make)$"
)
_AMOUNT_OF = re.compile(
    r"\b(?:total|sum|profit|loss|cost|price|value|average|maximum|minimum|speed|rate|distance|area|height|"
    r"length|weight|score|balance|discount|difference|probability|age) of$"
    r"|\b(?:left|up|will) (?:with|make)$|\b(?:can|would|could|should|must|(?:needs?|ha(?:s|ve)) to) (?:buy|make)$"
)
_OPENING = re.compile(
    r"(?:approximately|about|exactly|just|simply|therefore|thus|then|indeed|equal to|option|choice|"
    r"either|negative|minus|:|,| )*"
)
_NO_UNIT = re.compile(r"(?:or|and|not|because|since)$|[a-zà-ž]{2}$(?<![ckmpa]m)(?<!kg)(?<!ft)(?<!pi)")
_VALUE = re.compile(r"\d|\\[A-Za-z]|[π∞¼-¾]|\bpi\b|^[$(\\]*[A-Za-z][$)\\]*$|[A-Za-z] ?[-+*/^] ?[A-Za-z]")


@dataclass
class _Value:
    """A run of maths in a sentence, with the prose around it."""

    before: str
    """The prose since the last value."""
    text: str
    bold: bool
    after: str
    """The start of the text that follows."""

    def with_unit(self) -> str:
        """Returns the text with the words after it that may name a unit, or change the value as "million" does."""
        unit = re.match(
            r"[ap]\.m\.|and a (?:half|quarter)|degrees? (?:fahrenheit|celsius|[fc])\b"
            r"|(?:\w+ )?(?:et demi|[ye] med?i[ao]\b|с половиной)|au carré|al cuadrado|zum quadrat"
            rf"|{SCRIPT}+|(?:square |cubic )?(?:(?!{SCRIPT}){LETTER}){{2,}}\b(?!-| graders)",
            self.after,
        )
        text = "-" + self.text if re.search(f"(?:negative|minus|{MINUS})$", self.before[-20:]) else self.text
        ends_in_a_digit = text.rstrip("$\\)]°")[-1:].isdigit()
        if not unit or not ends_in_a_digit or _NO_UNIT.match(unit[0]):
            return text
        is_unknown = re.match(SCRIPT, unit[0]) and in_english(unit[0]) == unit[0]  # It may be any part of speech.
        return text if is_unknown else f"{text} {unit[0]}"


def answers_in(sentence: str, *, marked: bool, only_bold: bool = False) -> list[str]:
    """Returns each value that the sentence gives as its answer. There is more than one if it lists them.

    A `marked` sentence follows "The answer is" or the like, so a value that opens it is the answer.
    """
    mentioned = _values(sentence)
    values = [value for value in mentioned if not is_denied(value.before, value.after)]
    if values != mentioned and any(_DOUBT.search(value.before) or _JOINS.fullmatch(value.before) for value in values):
        return []  # "not 12 or 13"
    if marked and values and _OPENING.fullmatch(values[0].before):
        chosen = [0]
    else:
        chosen = [k for k, value in enumerate(values) if value.bold]
        if len(chosen) != 1 and not (only_bold and not chosen):
            chosen = _by_grammar(values, chosen or list(range(len(values))))
    if not chosen or _DENIAL.search(values[chosen[0]].before) or _OPEN_ENDED.match(values[chosen[-1]].after):
        return []
    first, last = chosen[0], chosen[-1]
    while first and _joined(values[first - 1], values[first]):
        first -= 1
    while last + 1 < len(values) and (
        _joined(values[last], values[last + 1]) or _DOUBT.search(values[last + 1].before)
    ):
        last += 1
    if values[last].after.startswith("if "):  # "12 if x is even and 13 if it is odd"
        last = max(k for k, value in enumerate(values) if value.after.startswith("if "))
    if last > first and _OPERATOR.match(values[last].text) and "=" in values[last].text:
        return [values[last].with_unit().rpartition("=")[2].strip()]  # "40 apples + 2 apples = 42 apples"
    listed = [*range(first, chosen[0]), *chosen, *range(chosen[-1] + 1, last + 1)]
    return [values[k].with_unit() for k in listed]


def is_denied(before: str, after: str) -> bool:
    """Says whether the text on either side of a value says that it is not the answer."""
    return bool(_DENIED_BEFORE.search(before[-40:]) or _DENIED_AFTER.match(after))


def first_sentence(text: str) -> str:
    """Returns the text up to the first full stop or line break that is outside maths."""
    match = _SENTENCE.match(text)
    return match[0] if match else ""


def sentences(text: str) -> list[str]:
    """Splits a text into sentences, each with its full stop."""
    text = re.sub(r"(\\\]|\$\$) (?=[A-Z][a-z]+,? )", "\\1\n", text)  # Display maths often ends one with no full stop.
    found = (text[match.start() : match.end() + 1].strip() for match in _SENTENCE.finditer(text) if match[0])
    return [sentence for sentence in found if sentence.strip(_PUNCTUATION)]


def opens_with_a_value(sentence: str) -> bool:
    """Says whether only words such as "exactly" come before the sentence's first value."""
    values = _values(sentence)
    return bool(values) and _OPENING.fullmatch(values[0].before) is not None


def is_only_a_value(sentence: str) -> bool:
    values = _values(sentence)
    return len(values) == 1 and not (values[0].before or values[0].after.strip(".") or "=" in values[0].text)


def has_a_value(sentence: str) -> bool:
    return bool(_values(sentence))


def _joined(value: _Value, following: _Value) -> bool:
    """Says whether two values are members of one list, or parts of one amount, so that neither is the answer alone."""
    gap = following.before
    if _JOINS.fullmatch(gap) or (_OPERATOR.match(following.text) and " " not in gap):
        return True
    if _OF_A_BARE_NUMBER.fullmatch(gap):  # "1 in 6", but not "13 in 2 hours"
        return not following.after[:1].isalpha()
    units = (quantity(side.with_unit()).unit for side in (value, following))  # "3 hours 20 minutes"
    return bool(re.fullmatch(f"{LETTER}+", gap)) and (conversion(*units) or 0) > 1


def _by_grammar(values: list[_Value], among: list[int]) -> list[int]:
    """Returns those of the indices `among` whose values the grammar of the sentence marks as its result."""
    if len(among) < 2:
        return among
    free = [k for k in among if not _is_circumstance(values[k])]
    # A clause such as "because each ticket is $2" explains the value before it, unless the sentence opens with one.
    if free and not any(_ASIDE.search(value.before) for value in values[: free[0] + 1]):
        aside = next((k for k in range(free[0] + 1, len(values)) if _is_aside(values[k])), len(values))
        resumes = next((k for k in range(aside, len(values)) if _RESUMES.search(values[k].before)), len(values))
        free = [k for k in free if not aside <= k < resumes]
    stated = [k for k in free if _COPULA.search(values[k].before)]
    if len(stated) > 1 and not any(_DOUBT.search(values[k].before) for k in stated):
        return stated[-1:]
    worked = [k for k in free if "=" in values[k].text]
    return stated or worked[-1:] or free


def _is_aside(value: _Value) -> bool:
    """Says whether a value is in a clause that only explains. In "2 + 3, which is 5", the clause gives the result."""
    clause = _ASIDE.search(value.before)
    if not clause:
        return False
    return clause[0] != "which" or re.match(r"(?:[a-z]+ )?(?:more|less|fewer|times|of)\b", value.after) is not None


def _is_circumstance(value: _Value) -> bool:
    """Says whether a value only describes the situation, as in "for 3 days" and "the 5 boxes"."""
    if not re.search(r"\d|\\pi", value.text):
        return not _COPULA.search(value.before)
    return bool(_CIRCUMSTANCE.search(value.before)) and not _AMOUNT_OF.search(value.before)


def _values(sentence: str) -> list[_Value]:
    """Returns the runs of maths between words. Their prose is kept in lower case, with single spaces."""
    runs: list[tuple[int, int, bool]] = []
    bold = in_run = False
    for token in _TOKEN.finditer(sentence):
        if token["bold"] or token["word"] or token["remark"]:
            in_run = False
            if token["bold"]:
                bold = not bold
        elif in_run:
            runs[-1] = (runs[-1][0], token.end(), bold)
        elif token[0] not in _PUNCTUATION or _MARK_BEFORE_DIGIT.match(sentence, token.start()):
            runs.append((token.start(), token.end(), bold))
            in_run = True
    values: list[_Value] = []
    position = 0
    for start, end, bold in runs:
        text = _trimmed(sentence[start:end])
        if _VALUE.search(text):
            start = sentence.index(text, start)
            end = start + len(text)
            values.append(_Value(_plain(sentence[position:start]), text, bold, _plain(sentence[end : end + 40])))
            position = end
    return values


def _trimmed(run: str) -> str:
    """Takes off a run's closing punctuation, and the bracket of a remark such as "(in dollars)"."""
    run = run.rstrip(_PUNCTUATION + "(—-")
    if run.endswith(")") and run.count(")") > run.count("(") + run.count("["):
        return run[:-1].rstrip(_PUNCTUATION)
    return run[1:] if run.startswith("(") and run.count("(") > run.count(")") + run.count("]") else run


def _plain(prose: str) -> str:
    return " ".join(re.sub("[*_]", "", prose).lower().split())
