"""Finds the answer that a response states last."""

import re
from typing import Literal

AnswerForm = Literal["any", "boxed", "answer_is", "hashes"]

_BOXED = re.compile(r"\\(?:boxed|fbox)\s*\{")
_BRACE = re.compile(r"\\.|[{}]")
_MARKERS = {
    "answer_is": re.compile(r"\banswer is\b[ \t*]*:?", re.IGNORECASE),
    "hashes": re.compile(r"####"),
    "a_colon": re.compile(r"^A:", re.MULTILINE),
}
_SENTENCE_END = re.compile(r"\.(?:\s|$)|\n")


def extract_answer(response: str, form: AnswerForm = "any") -> str | None:
    """The answer in the given form, or None. `any` takes `\\boxed{}` if there is one, else the last other marker."""
    if form == "boxed" or (form == "any" and _BOXED.search(response)):
        answer = _last_boxed(response)
    else:
        answer = _after_last_marker(response, form)
    return answer if answer and answer.strip("$\\ \t\r\n") else None


def _after_last_marker(response: str, form: AnswerForm) -> str | None:
    markers = _MARKERS.values() if form == "any" else [_MARKERS[form]]
    start = max((match.end() for marker in markers for match in marker.finditer(response)), default=None)
    if start is None:
        return None
    sentence = _SENTENCE_END.split(response[start:].lstrip(), maxsplit=1)[0]
    return sentence.strip(" \t\r*")


def _last_boxed(response: str) -> str | None:
    start = max((match.end() for match in _BOXED.finditer(response)), default=None)
    if start is None:
        return None
    depth = 1
    for brace in _BRACE.finditer(response, start):
        depth += {"{": 1, "}": -1}.get(brace.group(), 0)
        if depth == 0:
            return response[start : brace.start()].strip()
    return None
