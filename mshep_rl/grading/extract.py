"""Finds the answer that a response gives. Several come out as one list, which no single value equals."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from mshep_rl.grading import prose
from mshep_rl.grading.compare import converts, is_empty, plainly_same
from mshep_rl.grading.notation import OR, normalise
from mshep_rl.grading.units import quantity
from mshep_rl.steps.thinking import ANSWER_TAGS, NEXT_QUESTION, after_thinking

AnswerForm = Literal["any", "marked", "boxed", "answer_is", "hashes", "a_colon", "bold", "closing"]
"""`marked` is any of the four after it. `any` falls back on the last two, which need no mark."""

_LONGEST_SENTENCE = 1200
_MOST_STATEMENTS = 24
_BOXED = re.compile(r"\\(?:boxed|fbox|framebox)(?: {0,3}\{| (-?\d+(?:\.\d+)?)(?=[\s$.]|\\[)\]]|$))")
_BRACE = re.compile(r"\\.|[{}]")
_EMPTY_BOX = re.compile(
    r"[\s$.?_…]*(?:\\(?:phantom\{[^{}]*\}|q?quad|[lc]?dots|[ ,;]|text\{\s*\})\s*)*"
    r"|(?:\\text\{)?(?:your |final )*answer(?: here)?\}?"
)
# A literal at the start keeps the search of a long response fast. The first has none, so we look for its word first.
_MARKERS = {
    "answer_is": re.compile(
        r"(?:nswers?|NSWER)(?:(?: to (?:the|this|your) \w+)? (?:is|IS|are|(?:would|will|should|must) be)\b[ \t*]{0,6}:?"
        r"|[ \t*]{0,6}[:：]| [-–—] |(?:(?<=# Answer)|(?<=Final Answer))[ \t\r*]{0,6}\n)"
    ),
    "hashes": re.compile(r"####(?!#)(?<!#####)"),
    "a_colon": re.compile(r"A:(?<![^\n]A:)(?![^\n]{0,200}\n\s{0,4}B:)"),
}
# A new paragraph that gives numbers and then asks something, and is not the model talking to itself.
_UNTITLED_QUESTION = re.compile(
    r"[. \t\r$*]{0,8}\n\s{0,4}\n(?![^\n]{0,600}\b(?i:wait|but|hmm|actually|check|let|i|we)\b)"
    r"(?=[^\n?]{0,600}\d)[^\n?]{0,600}\b(?:[Hh]ow (?:m|long|far|old)|[Ww]hat)[^\n?]{0,200}\?"
)
_SUPPOSED = re.compile(r"\b(?:if|whether|suppos\w+|assum\w+)(?: that)? (?:the|our|my) (?:\w+ )?a$", re.IGNORECASE)
_LIST_ITEM = re.compile(r"^[ \t]*(?:[-•]|\d{1,2}[.)]) +(?=\S)", re.MULTILINE)
_RETRACTION = re.compile(
    r"[^\n\d]{0,30}?\s{0,4}\b(?:wait|no|oops|sorry|actually|but|however)\W{1,3}(?:that|this)(?:['’]s| is| was) "
    r"(?:wrong|incorrect|not (?:right|correct))",
    re.IGNORECASE,
)
_HEADING = re.compile(r"[ *]*(?:step\b|\d+[.):] +[*A-Za-z])|.*:[ *]*$", re.IGNORECASE)
_REMARK = re.compile(
    r"(?:not|in|as|to|an|the|that|what|also|still|indeed|(?:in)?correct|right|wrong|reasonable|consistent|valid|given|"
    r"unknown|unclear|found|obtained|confirmed|verified|expressed|already|below|final)\b(?! ?$)|(?:in)?correct|wrong|"
    r"reasonable|consistent|verified|confirmed|unknown|unclear",
    re.IGNORECASE,
)
_CORRECTION = re.compile(
    r"\b(?:wait|no|actually|really|instead|mistake|error|wrong|incorrect|correct\w*|oops|sorry|but|however|re-?check\w*|"
    r"so|thus|therefore|hence|total|final(?:ly)?|altogether|simplif\w+|round\w*)\b"
    r"|[\d)}] ?(?:[-+*/=]|\\times|\\cdot) ?\$?[\d(\\]",
    re.IGNORECASE,
)
_ALTERNATIVE = re.compile(
    r"[\s$*.,;(，。；（]{0,8}(?:\\[)\]][\s*.,;(，。；（]{0,8})?"
    r"(?:[a-z]+[\s,.(]{1,3}|[一-鿿]{1,2}[\s，]?){0,2}?(?:\\text\{ ?)?"
    rf"(?:{OR}|(?:or|alternatively|actually|maybe|perhaps|possibly"
    r"|(?:but |though )?(?:it )?(?:could|might|may) (?:also )?be)\b)\}?"
    r"(?:[ ,]{1,2}(?:maybe|perhaps|possibly|else|even|it's|it|is|could|might|may|should|also|be)\b)*",
    re.IGNORECASE,
)
_BARE_LINE = re.compile(r"[ \t\r.]{0,8}\n\s{0,4}(?:[-*] )?(-?\d[\d.,/]{0,30})[ \t\r]{0,8}(?:\n|$)")
_LISTED_AFTER = re.compile(r"\$?(?:,| and) \$?(-?\d+(?:[./]\d+)?)\$?(?=,|\.?(?:\s*$|\n)|\. | (?:and|or) )")
_LISTED_BEFORE = re.compile(r"nswers? (?:is|are):? (?:\$?(-?\d+(?:[./]\d+)?)\$?(?:,|,? and) )+\$?$")
_OTHER_CASE = re.compile(r"[^.]{0,30}\.\s+(?:If|Otherwise)\b")
_AFTERTHOUGHT = re.compile(r"[*\s]*(?:\(|(?:note|(?:to )?(?:check|verif\w+)|this assumes)\b)", re.IGNORECASE)
_EARLIER_ALTERNATIVE = re.compile(
    r"(-?\d[\d.,/]*) ?[一-鿿]{0,2}?[\s$,，]{0,4}(?:\\\))? ?"
    rf"(?:\bor(?: maybe| perhaps| possibly)?[\s$*]|{OR})[\s$*]{{0,3}}(?:\\\( ?)?$"
)
_CONCLUSION = re.compile(
    r"[*\s]*(?:so|thus|therefore|hence|in (?:total|conclusion|all)|altogether|finally|final)\b", re.IGNORECASE
)
_CALCULATOR_NOTE = re.compile(r"<<[^<>]*>>")
_UNSURE = re.compile(r"\b(?:maybe|perhaps|possibly|might|could be|may be|guess)\b|\?\W*$", re.IGNORECASE)
_OPTION = re.compile(r"[A-E][.):] .*")
_WORKING = re.compile(r"\d ?(?:[-+*/×]|\\times|\\cdot) ?\d.*=|(?<![\\\w])[A-Za-z]{2,} [A-Za-z]{2,} [A-Za-z\d].* ")
_UNIT_BESIDE = re.compile(r"[$\\)\] ]{0,4}(?:\\text\{ ?)?(cents?\b|(?:°|\^\{?\\circ\}?) ?(?:\\text\{)?[CF]\b)")


class _Statement(NamedTuple):
    start: int
    end: int
    answers: list[str]
    boxed: bool = False


def extract_answer(response: str, form: AnswerForm = "any") -> str | None:
    """The answer in the given form, or None. If the model runs on into another question, all from there is ignored."""
    response = after_thinking(response).partition("<｜")[0]
    tags = [tag for tag in ANSWER_TAGS.finditer(response) if tag[1].strip() not in ("", "answer here")]
    starts = [tags[0].start(), *(statement.start for statement in _statements(response, "marked"))] if tags else []
    if tags and (question := NEXT_QUESTION.search(response, min(starts))):
        response, tags = response[: question.start()], [tag for tag in tags if tag.start() < question.start()]
    if not tags:
        return _extract(response, form)
    statements = [_Statement(*tag.span(), _in_tags(tag[1].strip())) for tag in tags[-_MOST_STATEMENTS:]]
    answer = ", ".join(_distinct(_final(response, statements))) or None
    in_form = answer if form in ("any", "marked", "answer_is") else _extract(ANSWER_TAGS.sub(r"\1\n", response), form)
    return answer if answer and in_form and plainly_same(answer, in_form) else None


def _in_tags(inner: str) -> list[str]:
    """A bare value that comes first is the answer, and later ones are its rivals. Else the closing sentence has it."""
    if (marked := _extract(inner, "marked")) or _UNSURE.search(inner) or _OPTION.fullmatch(inner):
        return [marked or ("" if _UNSURE.search(inner) else inner)]
    sentences = prose.sentences(inner[:_LONGEST_SENTENCE]) or [""]
    bare = [sentence for sentence in sentences if not _WORKING.search(sentence)]
    if sentences[0] in bare or not prose.has_a_value(inner[:_LONGEST_SENTENCE]):
        return [_extract(f"The answer is {sentence}", "marked") or "" for sentence in bare or sentences[:1]]
    return [_extract(inner if inner.endswith((".", "$$", "\\]")) else f"{inner}.", "any") or ""]


def _extract(response: str, form: AnswerForm) -> str | None:
    statements = [] if form in ("bold", "closing") else _statements(response, form)
    if statements:
        question = _UNTITLED_QUESTION.match(response, statements[0].end) if statements[1:] else None
        if question := question or NEXT_QUESTION.search(response, statements[0].start):
            response = response[: question.start()]
            statements = _statements(response, form) or statements[:1]
        answers = _final(response, statements[-_MOST_STATEMENTS:])
    elif form in ("any", "bold", "closing"):
        answers = _unmarked(response, only_bold=form == "bold")
    else:
        return None
    answer = ", ".join(_distinct(answers))
    return None if is_empty(answer) else answer


def boxes(text: str) -> list[str]:
    """What each `\\boxed{}` holds, as it stands."""
    return [box.answers[0] for box in _boxes(text)]


def _statements(response: str, form: AnswerForm) -> list[_Statement]:
    found = list(_boxes(response)) if form in ("any", "marked", "boxed") else []
    for name, marker in _MARKERS.items():
        if form in ("any", "marked", name) and (name != "answer_is" or "nswer" in response or "NSWER" in response):
            marks = list(marker.finditer(response))
            for mark in (
                marks if len(marks) <= 2 * _MOST_STATEMENTS else marks[:_MOST_STATEMENTS] + marks[-_MOST_STATEMENTS:]
            ):
                if statement := _after(response, mark, form):
                    found.append(statement)
    return sorted(found)


def _boxes(response: str) -> Iterator[_Statement]:
    position = 0
    while opening := _BOXED.search(response, position):
        content, position, level = opening[1], opening.end(), 1
        for brace in () if content else _BRACE.finditer(response, position):
            level += {"{": 1, "}": -1}.get(brace[0], 0)
            if not level:
                content, position = response[position : brace.start()].strip(), brace.end()
                break
        if content is None:  # It is never closed, so what went before was not the last word either.
            yield _Statement(opening.start(), len(response), [""], boxed=True)
            return
        if not _EMPTY_BOX.fullmatch(content[:100]):
            yield _Statement(opening.start(), position, [content], boxed=True)


def _after(response: str, mark: re.Match[str], form: AnswerForm) -> _Statement | None:
    if mark[0].startswith("nswer") and _SUPPOSED.search(response, max(0, mark.start() - 40), mark.start()):
        return None
    rest = response[mark.end() : mark.end() + _LONGEST_SENTENCE]
    start = mark.end() + len(rest) - len(rest := rest.lstrip(" \t\r\n:*_"))
    if _LIST_ITEM.match(rest) and ("\n" in response[mark.start() : start] or re.match(r"1\. .*\n2\. ", rest)):
        return _listed(rest.partition("\n\n")[0], mark.start(), start)
    if simple := re.match(r"-?\d+(?:\.\d+)?(?=\.?(?:\s*$|\r?\n))", rest):
        return _Statement(mark.start(), start + simple.end(), [simple[0]])
    sentence = prose.first_sentence(rest.partition("</answer>")[0])
    if inner := list(_boxes(sentence)):
        answers = [] if form in ("any", "marked") else [box.answers[0] for box in inner]
    elif _MARKERS["answer_is"].search(sentence) and form in ("any", "marked", "answer_is"):
        return None  # "Final Answer: The final answer is 3"
    else:
        goes_on = bool(response[start + len(sentence) :][:200].strip(" \t\r\n.*"))
        answers = _stated(_CALCULATOR_NOTE.sub("", sentence), mark[0], rest.partition("\n")[0], goes_on)
    return _Statement(mark.start(), start + len(sentence), answers) if answers else None


def _listed(items: str, marker: int, start: int) -> _Statement | None:
    """A bullet is no minus sign, nor an item's number a value. Several items are several answers, or else are steps."""
    lines = _LIST_ITEM.sub("", items).strip().splitlines()
    if len(lines) > 1 and (_CONCLUSION.match(lines[-1]) or lines[-1].lstrip("*").startswith("Total")):
        return None
    answers = [answer for line in lines for answer in prose.answers_in(line, marked=True)]
    return _Statement(marker, start + len(items), answers) if answers and not boxes(items) else None


def _stated(sentence: str, marker: str, line: str, goes_on: bool) -> list[str]:
    if marker == "####" and _HEADING.match(line):
        return []
    # Unless a value or the end comes at once, these open a heading, a worked solution or a remark.
    opens_more = goes_on and (marker in ("####", "A:") or not marker.rstrip(" \t*:").endswith(("is", "are", "be")))
    if prose.opens_with_a_value(sentence):
        return (
            [] if opens_more and marker != "####" and "=" in sentence[3:] else prose.answers_in(sentence, marked=True)
        )
    words = sentence.strip(" \t\r*.")
    if opens_more and (marker in ("####", "A:") or prose.has_a_value(sentence)):
        return []
    if prose.has_a_value(sentence):
        is_remark = _REMARK.match(words) and (goes_on or not re.match("that|the|an", words))
        return [] if is_remark else prose.answers_in(sentence, marked=True)
    most_words = 1 if marker == "####" else 5
    return [words] if not is_empty(words) and len(words.split()) <= most_words and not _REMARK.match(words) else []


def _final(response: str, statements: list[_Statement]) -> list[str]:
    """The last statement, with those that stand beside it as rivals. An earlier one may be corrected, or be a step."""
    last_box = max((k for k, statement in enumerate(statements) if statement.boxed), default=None)
    if last_box is not None:  # After a box, only another number overrules it: words and roundings are comment.
        statements = statements[: last_box + 1] + [
            later for later in statements[last_box + 1 :] if _overrules(response[later.start : later.end], later)
        ]
    last = earliest = statements[-1]
    if not all(last.answers) or _RETRACTION.match(response, last.end):
        return []
    answers = [*_with_its_unit(response, last), *_alternatives(response, last.end)]
    for earlier in reversed(statements[:-1]):
        if len(answers) > _MOST_STATEMENTS:  # A list already, and comparing each with each would take seconds.
            break
        gap = response[earlier.end : earliest.start]
        restated = all(any(plainly_same(own, other) for other in answers) for own in earlier.answers)
        is_rival = _ALTERNATIVE.match(gap) or (
            _OTHER_CASE.match(gap)
            and "If " in response[max(0, earlier.start - 100) : earlier.start].rpartition(". ")[2]
        )
        if not restated and (len(gap) > 200 or (_CORRECTION.search(gap) and not is_rival)):
            break
        answers, earliest = earlier.answers + answers, earlier
    before = response[max(0, earliest.start - 40) : earliest.start]
    if earliest.boxed and re.search(r"(?:\b(?:is not|isn't) |不是 ?)(?:\$|\\\( ?)?$", before):
        return answers[1:]
    if rival := _EARLIER_ALTERNATIVE.search(before) or _LISTED_BEFORE.search(before):
        answers.insert(0, rival[1].rstrip(","))
    return answers


def _with_its_unit(response: str, statement: _Statement) -> list[str]:
    """A box may leave out the sign or the word that tells dollars from cents, or one temperature from another."""
    if not (statement.boxed and re.fullmatch(r"-?[\d.,]+", number := statement.answers[0])):
        return statement.answers
    if unit := _UNIT_BESIDE.match(response, statement.end):
        return [f"{number} " + unit[1].replace("\\text{", "")]
    return ["\\$" + number if response.endswith("\\$", 0, statement.start) else number]


def _overrules(text: str, statement: _Statement) -> bool:
    return any(map(str.isdigit, "".join(statement.answers))) and not re.search(r"approx|about|roughly|≈", text)


def _alternatives(response: str, end: int) -> list[str]:
    """As in `\\boxed{12} or 13`, and "The answer is 12. Or maybe 13."."""
    if bare := _BARE_LINE.match(response, end) or _LISTED_AFTER.match(response, end):
        return [bare[1]]
    if doubt := _ALTERNATIVE.match(response, end):
        sentence = prose.first_sentence(response[doubt.end() : doubt.end() + _LONGEST_SENTENCE])
        if prose.opens_with_a_value(sentence):
            word = next(iter(re.findall("[A-Za-z]+", doubt[0])), "")
            unit = quantity(f"1 {word}").unit  # "\boxed{2} hours, or 120 minutes"
            others = prose.answers_in(sentence, marked=True)
            return [other for other in others if not unit or quantity(normalise(other)).unit in ("", unit)]
    return []


def _unmarked(response: str, only_bold: bool) -> list[str]:
    """From the closing sentence. A pleasantry or a remark may follow it, if it is in bold or opens with "So"."""
    if question := NEXT_QUESTION.search(response, len(response) - len(response.lstrip()) + 1):
        response = response[: question.start()] if prose.has_a_value(response[: question.start()][-200:]) else response
    tail = response.rstrip()[-_LONGEST_SENTENCE:]
    closing = prose.sentences(tail[tail.rfind("\n\n", 0, max(0, len(tail) - 200)) + 1 :])[-3:]
    valued = [sentence for sentence in closing if prose.has_a_value(sentence) and not sentence.startswith("#")]
    while len(valued) > 1 and _AFTERTHOUGHT.match(valued[-1]) and _CONCLUSION.match(valued[-2]):
        valued.pop()
    if not valued or _UNSURE.search(valued[-1]) or _ALTERNATIVE.match(valued[-1]):
        return []
    emphasised = [sentence for sentence in valued if prose.answers_in(sentence, marked=False, only_bold=True)]
    if only_bold or (emphasised and not _CONCLUSION.match(valued[-1])):
        return prose.answers_in(emphasised[-1], marked=False, only_bold=True) if emphasised else []
    sentence = valued[-1]
    finished = sentence is not closing[-1] or sentence.rstrip("*").endswith((".", "!", "。", "\\]", "$$"))
    if prose.is_only_a_value(sentence):
        if len(closing) > 1 and prose.is_only_a_value(closing[-2]):
            return [value.rstrip(".") for value in valued]
    elif not (finished or _CONCLUSION.match(sentence) or "\n" not in tail.strip()):
        return []  # It may have been cut off.
    return prose.answers_in(_CALCULATOR_NOTE.sub("", sentence), marked=False)


def _distinct(answers: list[str]) -> list[str]:
    """Less those that restate an earlier one, in another spelling or another unit: "120 minutes, or 2 hours"."""
    kept: list[str] = []
    for answer in dict.fromkeys(answers):
        if len(kept) > _MOST_STATEMENTS or not any(plainly_same(answer, old) or converts(answer, old) for old in kept):
            kept.append(answer)
    return kept
