"""The extraction of a response's final answer.

A *statement* is a place where the response marks an answer: a box, `<answer>` tags, or a marker such as "The answer
is". The last statement counts, together with any *rivals* that the response offers beside it. Several answers come out
as one list, which no single value equals, so hedging earns nothing. With no statement, the closing sentence counts.
"""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from mshep_rl.grading import languages, numerals, prose
from mshep_rl.grading.equivalence import converts, is_empty, plainly_same
from mshep_rl.grading.languages import ANSWER, BUT, IF, IS, LETTER, MAYBE, OR, SCRIPT, SO, WRONG
from mshep_rl.grading.notation import normalise, quantity
from mshep_rl.steps.thinking import ANSWER_TAGS, NEXT_QUESTION, after_thinking

AnswerForm = Literal["any", "marked", "boxed", "answer_is", "hashes", "a_colon", "bold", "closing"]
"""How an answer is given. `marked` is any of the four forms after it. `any` falls back on `bold` and `closing`."""

CALCULATOR_NOTE = re.compile(r"<<[^<>]*>>")
"""GSM8K's note of a calculation, as in `<<4*9=36>>`."""
TOOL_OUTPUT = re.compile(
    r"(?si)```(?:\w+_)?(?:output|stdout|result)s?\s.*?(?:```|\Z)|\[TOOL_RESULTS\].*?(?:\[/TOOL_RESULTS\]|\Z)"
    r"|<((?:tool|function|execution|llm-code)[_-](?:response|result|output)s?|interpreter|observation|information)>"
    r".*?(?:</\1>|\Z)|<｜tool▁(?:call|output)s▁begin｜>.*?(?:<｜tool▁outputs▁end｜>|\Z)"
    r"|Action[^\n]{0,500}\n+Observation:[^\n]*"
    r"|<\|(?:im_start|start_header_id)\|>(?:tool|ipython).*?(?:<\|(?:im_end|eot_id)\|>|\Z)"
    # Models put their own answers in these too, so they are a tool's only right after a program.
    r"|(?<=[`>])(?:(?<=\n```)|(?<=</code>)|(?<=</python>)|(?<=</search>))\s{0,4}"
    r"(?:<(output|result)>.*?(?:</\2>|\Z)|(?:\**Output[*:]*\s*)?```(?:text)?\n.*?(?:```|\Z)|\**Output:[*\s]*[^\n]*)"
)

_PROGRAM = re.compile(
    r"(?si)```(?:i?python\d?|py|sage|bash|c|cpp|java|javascript|tool_code)\s.*?(?:```|\Z)"
    r"|<(code|python|llm-code|tool_call|search)>.*?(?:</\1>|\Z)|\bprint\([^\n`]*"
)
_TOOL_USE = "\n\f\n"  # This white space stands where a program or its output was.
# A JSON parser would refuse most of the LaTeX that models write in strings.
_STRING = r'"(?:[^"\\]|\\.)*"'
_JSON = re.compile(rf'\{{\s*(?=")(?:{_STRING}|[^{{}}"]|\{{(?:{_STRING}|[^{{}}"])*\}})*\}}?')
_ANSWER_FIELD = re.compile(rf'(?i)"(final[_ ]?)?answer"\s*:\s*(?:null|({_STRING}|\[[^\[\]]*\]|[^\s,}}]+))')
_LONGEST_SENTENCE = 1200
_MOST_STATEMENTS = 24
_BOXED = re.compile(r"\\(?:boxed|fbox|framebox)(?: {0,3}\{| (-?\d+(?:\.\d+)?)(?=[\s$.]|\\[)\]]|$))")
_BRACE = re.compile(r"\\.|[{}]")
_EMPTY_BOX = re.compile(
    r"[\s$.?_…]*(?:\\(?:phantom\{[^{}]*\}|q?quad|[lc]?dots|[ ,;]|text\{\s*\})\s*)*"
    r"|(?:\\text\{)?(?:your |final )*answer(?: here)?\}?"
)
_MARKERS = {
    "answer_is": re.compile(
        r"(?:nswers?|NSWER)(?:(?: to (?:the|this|your) \w+)? (?:is|IS|are|(?:would|will|should|must) be)\b[ \t*]{0,6}:?"
        r"|[ \t*]{0,6}:| [-–—] |(?:(?<=# Answer)|(?<=Final Answer))[ \t\r*]{0,6}\n)"
    ),
    "hashes": re.compile(r"####(?!#)(?<!#####)"),
    "a_colon": re.compile(r"A:(?<![^\n]A:)(?![^\n]{0,200}\n\s{0,4}B:)"),
}
# With no "is", grammar would have to say which number is the answer, so the line may hold only one.
_ONE_NUMBER = r"(?=[\s*$\\\[]{0,9}[^\d\n]{0,99}\d[\d.,/]{0,30}[^\d\n]{0,99}(?:\n|$))"
_A_VALUE = r"(?=[\s:]{0,9}[^\n.]{0,40}[\d$\\A-Za-z])"
_TRANSLATED_MARKER = re.compile(rf"{ANSWER}[ *]{{0,4}}(?:{IS}、?{_A_VALUE}|(?:[:】\n]|(?=-?\d)){_ONE_NUMBER})")
_LEAD_IN = re.compile(r"(?:[^\n]*:|[^\n\d\\$]+ [a-z]{2,})[ *\r]*\n[\s$*\\\[(]*boxed|[^\n\d\\$]+:[ *\r]*\n")
# A new paragraph that gives numbers and then asks something, and is not the model talking to itself.
_UNTITLED_QUESTION = re.compile(
    r"[. \t\r$*]{0,8}\n\s{0,4}\n(?![^\n]{0,600}\b(?i:wait|but|hmm|actually|check|let|i|we)\b)"
    r"(?=[^\n?]{0,600}\d)[^\n?]{0,600}\b(?:[Hh]ow (?:m|long|far|old)|[Ww]hat)[^\n?]{0,200}\?"
)
_SUPPOSED = re.compile(rf"(?i)(?:\b(?:if|whether|suppos\w+|assum\w+)(?: that)? (?:the|our|my) (?:\w+ )?a|{IF} ?)$")
_LIST_ITEM = re.compile(r"^[ \t]*(?:[-•]|\d{1,2}[.)]) +(?=\S)", re.MULTILINE)
_RETRACTION = re.compile(
    r"[^\n\d]{0,30}?\s{0,4}\b(?:wait|no|oops|sorry|actually|but|however)\W{1,3}(?:that|this)(?:['’]s| is| was) "
    rf"(?:wrong|incorrect|not (?:right|correct))|\D{{0,12}}?{BUT}\D{{0,12}}?{WRONG}\D{{0,12}}$",
    re.IGNORECASE,
)
_HEADING = re.compile(r"[ *]*(?:step\b|\d+[.):] +[*A-Za-z])|.*:[ *]*$", re.IGNORECASE)
_TITLE = re.compile(rf"#|\W{{0,4}}(?:{LETTER}+ ?\d+|第\d+步): \D{{8,}}$|第\d+步\D*$")
_REMARK = re.compile(
    r"(?:not|in|as|to|an|the|that|what|also|still|indeed|(?:in)?correct|right|wrong|reasonable|consistent|valid|given|"
    r"unknown|unclear|found|obtained|confirmed|verified|expressed|already|below|final)\b(?! ?$)|(?:in)?correct|wrong|"
    r"reasonable|consistent|verified|confirmed|unknown|unclear",
    re.IGNORECASE,
)
_CORRECTION = re.compile(
    r"\b(?:wait|no|actually|really|instead|mistake|error|wrong|incorrect|correct\w*|oops|sorry|but|however|re-?check\w*|"
    r"so|thus|therefore|hence|total|final(?:ly)?|altogether|simplif\w+|round\w*)\b"
    rf"|[\d)}}] ?(?:[-+*/=]|\\times|\\cdot) ?\$?[\d(\\]|{_TOOL_USE}|{SO}|{BUT}|{WRONG}",
    re.IGNORECASE,
)
_ALTERNATIVE = re.compile(
    r"[\s$*.,;(；]{0,8}(?:\\[)\]][\s*.,;(；]{0,8})?"
    rf"(?:{LETTER}+[\s,.(]{{1,3}}|{SCRIPT}{{1,2}}){{0,2}}?(?:\\text\{{ ?)?"
    rf"(?:{OR}|(?:or|alternatively|actually|maybe|perhaps|possibly"
    r"|(?:but |though )?(?:it )?(?:could|might|may) (?:also )?be)\b)\}?"
    r"(?:[ ,]{1,2}(?:maybe|perhaps|possibly|else|even|it's|it|is|could|might|may|should|also|be)\b)*",
    re.IGNORECASE,
)
_BARE_LINE = re.compile(r"[ \t\r.]{0,8}\n\s{0,4}(?:[-*] )?(-?\d[\d.,/]{0,30})[ \t\r]{0,8}(?:\n|$)")
_LISTED_AFTER = re.compile(r"\$?(?:,| and) \$?(-?\d+(?:[./]\d+)?)\$?(?=,|\.?(?:\s*$|\n)|\. | (?:and|or) )")
_LISTED_BEFORE = re.compile(r"nswers? (?:is|are):? (?:\$?(-?\d+(?:[./]\d+)?)\$?(?:,|,? and) )+\$?$")
_OTHER_CASE = re.compile(r"[^.]{0,30}\.\s+(?:If|Otherwise)\b")
_CASE = re.compile(r"(?:\bCas[eo]?|情况) ?[\dIA-D一二三]|(?:irst|econd|hird) case|(?:\bIf|When|[当若])[ $\\(]*[b-z]\b")
_BEYOND_CASES = re.compile(r"(?i)total|in all|sum|final|together|combin|ways|wait|mistake|wrong|reject|[总共综舍]")
_AFTERTHOUGHT = re.compile(r"[*\s]*(?:\(|(?:note|(?:to )?(?:check|verif\w+)|this assumes)\b)", re.IGNORECASE)
_EARLIER_ALTERNATIVE = re.compile(
    rf"(-?\d[\d.,/]*) ?{SCRIPT}{{0,8}}?[\s$,]{{0,4}}(?:\\\))? ?"
    rf"(?:\bor(?: maybe| perhaps| possibly)?[\s$*:]|{OR}):?[\s$*]{{0,4}}(?:\\[(\[]\s?)?$"
)
_CONCLUSION = re.compile(
    rf"(?i)[*\s]*(?:(?:so|thus|therefore|hence|in (?:total|conclusion|all)|altogether|final(?:ly)?)\b|{SO})"
)
_UNSURE = re.compile(rf"(?i)\b(?:maybe|perhaps|possibly|might|could be|may be|guess)\b|\?\W*$|{MAYBE}|{IF} ?{ANSWER}")
_OPTION = re.compile(r"[A-E][.):] .*")
_WORKING = re.compile(r"\d ?(?:[-+*/×]|\\times|\\cdot) ?\d.*=|(?<![\\\w])[A-Za-z]{2,} [A-Za-z]{2,} [A-Za-z\d].* ")
_UNIT_BESIDE = re.compile(r"[$\\)\] ]{0,4}(?:\\text\{ ?)?(cents?\b|(?:°|\^\{?\\circ\}?) ?(?:\\text\{)?[CF]\b)")


class _Statement(NamedTuple):
    """A span of the response that marks an answer, or several."""

    start: int
    end: int
    answers: list[str]
    boxed: bool = False


def extract_answer(response: str, form: AnswerForm = "any") -> str | None:
    """Returns the response's answer in the given form, or None.

    Thinking, programs and their output are ignored, and so is all from where the model runs on into another question.
    """
    said = _PROGRAM.sub(_TOOL_USE, TOOL_OUTPUT.sub(_TOOL_USE, after_thinking(response)))
    response = languages.with_ascii_digits(_JSON.sub(_answer_field, said).partition("<｜")[0])
    tags = [tag for tag in ANSWER_TAGS.finditer(response) if tag[1].strip() not in ("", "answer here")]
    if tags:
        starts = [tags[0].start(), *(statement.start for statement in _statements(response, "marked"))]
        question = NEXT_QUESTION.search(response, min(starts))
        if question:
            response = response[: question.start()]
            tags = [tag for tag in tags if tag.start() < question.start()]
    if not tags:
        return _extract(response, form)
    statements = [_Statement(*tag.span(), _answers_in_tags(tag[1].strip())) for tag in tags[-_MOST_STATEMENTS:]]
    answer = ", ".join(_distinct(_final_answers(response, statements))) or None
    if form in ("any", "marked", "answer_is"):
        return answer
    in_form = _extract(ANSWER_TAGS.sub(r"\1\n", response), form)
    return answer if answer and in_form and plainly_same(answer, in_form) else None


def boxes(text: str) -> list[str]:
    """Returns what each `\\boxed{}` holds, as it stands."""
    return [box.answers[0] for box in _boxes(text)]


def _answer_field(found: re.Match[str]) -> str:
    """Rewrites a JSON object that has an `answer` field as a sentence that states only that, unless a box follows."""
    fields = _ANSWER_FIELD.findall(found[0])
    if not fields or _BOXED.search(found.string, found.end(), found.end() + _LONGEST_SENTENCE):
        return found[0]
    final = [value for is_final, value in fields if is_final] or [value for _, value in fields]
    return "\nThe answer is: " + final[-1].strip('"').replace("\\\\", "\\") + "\n"


def _extract(response: str, form: AnswerForm) -> str | None:
    """Returns the answer of a response that has no `<answer>` tags."""
    statements = [] if form in ("bold", "closing") else _statements(response, form)
    if statements:
        first = statements[0]
        untitled = _UNTITLED_QUESTION.match(response, first.end) if len(statements) > 1 else None
        question = untitled or NEXT_QUESTION.search(response, first.start)
        if question:
            response = response[: question.start()]
            statements = _statements(response, form) or [first]
        answers = _final_answers(response, statements[-_MOST_STATEMENTS:])
    elif form in ("any", "bold", "closing"):
        answers = _unmarked_answers(response, only_bold=form == "bold")
    else:
        return None
    answer = ", ".join(_distinct([numerals.with_clear_mark(answer, response[-300:]) for answer in answers]))
    return None if is_empty(answer) else answer


def _answers_in_tags(inner: str) -> list[str]:
    """Returns the answers in the text between `<answer>` tags. The empty text stands for one that cannot be read.

    A bare value that comes first is the answer, and later ones are its rivals. Otherwise the closing sentence has it.
    """
    marked = _extract(inner, "marked")
    if marked:
        return [marked]
    if _UNSURE.search(inner):
        return [""]
    if _OPTION.fullmatch(inner):
        return [inner]
    sentences = prose.sentences(inner[:_LONGEST_SENTENCE]) or [""]
    bare = [sentence for sentence in sentences if not _WORKING.search(sentence)]
    if sentences[0] in bare or not prose.has_a_value(inner[:_LONGEST_SENTENCE]):
        return [_extract(f"The answer is {sentence}", "marked") or "" for sentence in bare or sentences[:1]]
    finished = inner if inner.endswith((".", "$$", "\\]")) else f"{inner}."
    return [_extract(finished, "any") or ""]


def _statements(response: str, form: AnswerForm) -> list[_Statement]:
    found = list(_boxes(response)) if form in ("any", "marked", "boxed") else []
    for name, marker in (*_MARKERS.items(), ("answer_is", _TRANSLATED_MARKER)):
        if form in ("any", "marked", name):
            # We read other languages less well, so their markers count only after every other statement.
            start = max((other.end for other in found if marker is _TRANSLATED_MARKER), default=0)
            marks = list(marker.finditer(response, start))
            marks = marks[:_MOST_STATEMENTS] + marks[_MOST_STATEMENTS:][-_MOST_STATEMENTS:]
            found += filter(None, (_statement_after(response, mark, form) for mark in marks))
    return sorted(found)


def _boxes(response: str) -> Iterator[_Statement]:
    """Yields a statement for each box that is not empty."""
    position = 0
    while opening := _BOXED.search(response, position):
        content, position = opening[1], opening.end()
        if not content:  # Only a bare number, as in `\boxed 13`, comes with no braces.
            closing = _closing_brace(response, position)
            if closing is None:  # The box is never closed, so what went before was not the last word either.
                yield _Statement(opening.start(), len(response), [""], boxed=True)
                return
            content, position = response[position:closing].strip(), closing + 1
        if not _EMPTY_BOX.fullmatch(content[:100]):
            yield _Statement(opening.start(), position, [content], boxed=True)


def _closing_brace(text: str, start: int) -> int | None:
    """Returns the position of the brace that closes a group whose content begins at `start`."""
    level = 1
    for brace in _BRACE.finditer(text, start):
        level += {"{": 1, "}": -1}.get(brace[0], 0)
        if not level:
            return brace.start()
    return None


def _statement_after(response: str, mark: re.Match[str], form: AnswerForm) -> _Statement | None:
    """Returns the statement that a marker opens, or None if no answer follows it."""
    if _SUPPOSED.search(response, max(0, mark.start() - 40), mark.start()):
        return None
    following = response[mark.end() : mark.end() + _LONGEST_SENTENCE]
    rest = following.lstrip(" \t\r\n:*_`")
    start = mark.end() + len(following) - len(rest)
    if _LIST_ITEM.match(rest) and ("\n" in response[mark.start() : start] or re.match(r"1\. .*\n2\. ", rest)):
        return _list_statement(rest.partition("\n\n")[0], mark.start(), start)
    if not mark[0].rstrip(" :").endswith("is") and _LEAD_IN.match(rest):
        return None
    number = re.match(r"-?\d+(?:\.\d+)?(?=\.?(?:\s*$|\r?\n))", rest)
    if number:
        return _Statement(mark.start(), start + number.end(), [number[0]])
    sentence = prose.first_sentence(re.split(r"</[a-z]", rest)[0])
    boxed = boxes(sentence)
    if boxed:
        answers = [] if form in ("any", "marked") else boxed  # In those two forms, a box is a statement of its own.
    elif _MARKERS["answer_is"].search(sentence) and form in ("any", "marked", "answer_is"):
        return None  # In "Final Answer: The final answer is 3", the second marker makes the statement.
    else:
        goes_on = bool(response[start + len(sentence) :][:200].strip(" \t\r\n.*"))
        line = rest.partition("\n")[0]
        answers = _answers_after_marker(mark[0], CALCULATOR_NOTE.sub("", sentence), line, goes_on=goes_on)
    return _Statement(mark.start(), start + len(sentence), answers) if answers else None


def _list_statement(items: str, marker: int, start: int) -> _Statement | None:
    """Returns the statement of a list that follows a marker, or None if its items are steps and not answers.

    A bullet is no minus sign, and an item's number is no value.
    """
    lines = _LIST_ITEM.sub("", items).strip().splitlines()
    if len(lines) > 1 and (_CONCLUSION.match(lines[-1]) or lines[-1].lstrip("*").startswith("Total")):
        return None
    answers = [answer for line in lines for answer in prose.answers_in(line, marked=True)]
    return _Statement(marker, start + len(items), answers) if answers and not boxes(items) else None


def _answers_after_marker(marker: str, sentence: str, line: str, *, goes_on: bool) -> list[str]:
    """Returns the answers in the sentence that follows a marker. `goes_on` says that more text comes after it."""
    if marker == "####" and _HEADING.match(line):
        return []
    # Unless a value or the end comes at once, these open a heading, a worked solution or a remark.
    opens_more = goes_on and (marker in ("####", "A:") or not marker.rstrip(" \t*:").endswith(("is", "are", "be")))
    if prose.opens_with_a_value(sentence):
        is_working = opens_more and marker != "####" and "=" in sentence[3:]
        return [] if is_working else prose.answers_in(sentence, marked=True)
    words = sentence.strip(" \t\r*.")
    if opens_more and (marker in ("####", "A:") or prose.has_a_value(sentence)):
        return []
    if prose.has_a_value(sentence):
        is_remark = _REMARK.match(words) and (goes_on or not re.match("that|the|an", words))
        return [] if is_remark else prose.answers_in(sentence, marked=True)
    most_words = 1 if marker == "####" else 5
    return [words] if not is_empty(words) and len(words.split()) <= most_words and not _REMARK.match(words) else []


def _final_answers(response: str, statements: list[_Statement]) -> list[str]:
    """Returns the answers of the last statement and of its rivals. An earlier one may be corrected, or be a step."""
    denied = [s for s in statements if s.boxed and prose.is_denied(response[: s.start], response[s.end :][:60])]
    statements = [s for s in statements if not any(s.answers == no.answers and s.start <= no.start for no in denied)]
    if not statements:
        return []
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
        if len(answers) > _MOST_STATEMENTS:  # It is a list already, and comparing all pairs would take seconds.
            break
        gap = response[earlier.end : earliest.start]
        restated = all(any(plainly_same(own, other) for other in answers) for own in earlier.answers)
        lead_in = response[max(0, earlier.start - 100) : earlier.start].rpartition(". ")[2]
        is_rival = _ALTERNATIVE.match(gap) or (_OTHER_CASE.match(gap) and "If " in lead_in)
        in_two_cases = _CASE.search(gap) and _CASE.search(response, 0, earlier.start) and not _BEYOND_CASES.search(gap)
        if not (restated or in_two_cases) and (len(gap) > 200 or (_CORRECTION.search(gap) and not is_rival)):
            break
        answers, earliest = earlier.answers + answers, earlier
    before = response[max(0, earliest.start - 40) : earliest.start]
    rival = _EARLIER_ALTERNATIVE.search(before) or _LISTED_BEFORE.search(before)
    if rival:
        answers.insert(0, rival[1].rstrip(","))
    return answers


def _with_its_unit(response: str, statement: _Statement) -> list[str]:
    """Returns the statement's answers. A boxed number gets the currency or the temperature scale beside the box."""
    number = statement.answers[0]
    if not (statement.boxed and re.fullmatch(r"-?[\d.,]+", number)):
        return statement.answers
    unit = _UNIT_BESIDE.match(response, statement.end)
    if unit:
        return [f"{number} " + unit[1].replace("\\text{", "")]
    return ["\\$" + number if response.endswith("\\$", 0, statement.start) else number]


def _overrules(text: str, statement: _Statement) -> bool:
    """Says whether a statement after a box replaces it, as one with a number that is no approximation does."""
    return any(map(str.isdigit, "".join(statement.answers))) and not re.search(r"approx|about|roughly|≈", text)


def _alternatives(response: str, end: int) -> list[str]:
    """Returns the rivals that follow a statement, as in `\\boxed{12} or 13` and "The answer is 12. Or maybe 13."."""
    bare = _BARE_LINE.match(response, end) or _LISTED_AFTER.match(response, end)
    if bare:
        return [bare[1]]
    doubt = _ALTERNATIVE.match(response, end)
    if not doubt:
        return []
    sentence = prose.first_sentence(response[doubt.end() : doubt.end() + _LONGEST_SENTENCE])
    if not prose.opens_with_a_value(sentence):
        return []
    # A value in another unit is no rival, as in "\boxed{2} hours, or 120 minutes".
    word = next(iter(re.findall("[A-Za-z]+", doubt[0])), "")
    unit = quantity(f"1 {word}").unit
    others = prose.answers_in(sentence, marked=True)
    return [other for other in others if not unit or quantity(normalise(other)).unit in ("", unit)]


def _unmarked_answers(response: str, only_bold: bool) -> list[str]:
    """Returns the answers in the closing sentence. A remark may follow it, if it has bold text or opens with "So"."""
    question = NEXT_QUESTION.search(response, len(response) - len(response.lstrip()) + 1)
    if question and prose.has_a_value(response[: question.start()][-200:]):
        response = response[: question.start()]
    tail = response.rpartition(_TOOL_USE)[2].rstrip()[-_LONGEST_SENTENCE:]
    closing = prose.sentences(tail[tail.rfind("\n\n", 0, max(0, len(tail) - 200)) + 1 :])[-3:]
    valued = [sentence for sentence in closing if prose.has_a_value(sentence) and not _TITLE.match(sentence)]
    while len(valued) > 1 and _AFTERTHOUGHT.match(valued[-1]) and _CONCLUSION.match(valued[-2]):
        valued.pop()
    if not valued or _UNSURE.search(valued[-1]) or _ALTERNATIVE.match(valued[-1]):
        return []
    emphasised = [sentence for sentence in valued if prose.answers_in(sentence, marked=False, only_bold=True)]
    if only_bold or (emphasised and not _CONCLUSION.match(valued[-1])):
        return prose.answers_in(emphasised[-1], marked=False, only_bold=True) if emphasised else []
    sentence = valued[-1]
    finished = sentence is not closing[-1] or sentence.rstrip("*").endswith((".", "!", "\\]", "$$"))
    if prose.is_only_a_value(sentence):
        if len(closing) > 1 and prose.is_only_a_value(closing[-2]):
            return [value.rstrip(".") for value in valued]
    elif not (finished or _CONCLUSION.match(sentence) or "\n" not in tail.strip()):
        return []  # It may have been cut off.
    return prose.answers_in(CALCULATOR_NOTE.sub("", sentence), marked=False)


def _distinct(answers: list[str]) -> list[str]:
    """Drops the answers that restate an earlier one in another spelling or unit, as in "120 minutes, or 2 hours"."""
    kept: list[str] = []
    for answer in dict.fromkeys(answers):
        if len(kept) > _MOST_STATEMENTS or not any(plainly_same(answer, old) or converts(answer, old) for old in kept):
            kept.append(answer)
    return kept
