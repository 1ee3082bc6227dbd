"""Gold answers, in the many ways in which data sets store them."""

import re
from decimal import Decimal
from typing import NamedTuple

from mshep_rl.config.yaml_text import eaten_backslash
from mshep_rl.data import limits
from mshep_rl.data.files import json_line
from mshep_rl.data.formats.cells import Cell, parse_cell
from mshep_rl.grading.equivalence import is_empty, plainly_same
from mshep_rl.grading.extract import CALCULATOR_NOTE, boxes, extract_answer
from mshep_rl.steps.thinking import after_thinking

_THOUSANDS = re.compile(r"-?\d{1,3}(,\d{3})+(\.\d+)?")
_PLACEHOLDER = re.compile(
    r"None|NONE|NA|[-–—?]+|\.\.\.|…|略|(?:证明|答案)?详?见解析|证明略"
    r"|(?:\\text\{|\[)?(?i:null|nan|<na>|#?n/a|n\.a|proof|not[ _]?(?:found|available|given|provided)|unknown|missing"
    r"|invalid|tbd|todo|see (?:the )?(?:solution|proof|explanation))[}\]]?\.?"
)
_LIST_AS_TEXT = re.compile(r"""\[\s*(?:-?[\d.]+|null|None)?\s*\]|[\[(]+\s*['"].*['"][\s,]*[\])]+""", re.DOTALL)
_QUOTED = re.compile(r"""(['"])(.*?)\1(?=\s*,?\s*['"]|[\s,]*[\])]+$)""", re.DOTALL)
_SINGLE_BACKSLASH = re.compile(r"(?<!\\)\\(?!u[0-9a-f]{4}|n['\"])[A-Za-z]")
_PROSE_OR_WORKING = re.compile(r"(?<![\\A-Za-z{])[A-Za-z]{3}|=.*\n.*=")
_MOST_PARTS = 100
_LONGEST_BARE_ANSWER = 100
_CLOSING = re.compile(r"\bthe answer is\b:?|^A:|####", re.IGNORECASE)


class Gold(NamedTuple):
    """What a data set has stored as a problem's answer."""

    answer: str | None
    solution: str | None = None
    """The worked solution, if that is what was stored."""


def answer_and_solution(stored: Cell, *, saved_by_us: bool = False) -> Gold:
    """Reads a gold answer as text. 72, 72.0, ["72"], "... #### 72" and "... \\boxed{72}" all give "72".

    A solution that a stage has saved keeps the text that it was graded against, even a placeholder.
    """
    as_it_is = saved_by_us and isinstance(stored, str)
    if not as_it_is:
        stored = _out_of_a_list(stored)
    if not isinstance(stored, str):
        return Gold(_number_as_text(stored))
    limits.check(len(stored), limits.TEXT_SIZE, "the gold answer", "characters")
    text = stored.strip()
    if not as_it_is:
        if is_placeholder(text):
            return Gold(None)
        _refuse_eaten_backslashes(stored)
    answer = answer_in(text)
    if answer:  # A model should not learn GSM8K's calculator notes.
        return Gold(answer, CALCULATOR_NOTE.sub("", text).replace("\r\n", "\n"))
    if text.endswith(("####", "\\boxed{}")) or is_empty(text) or is_placeholder(closing_answer(text)):
        return Gold(None)
    if "\n" in text and "\\begin" not in text and _PROSE_OR_WORKING.search(text):
        # Taken whole, it would make every response wrong.
        raise ValueError(f"the gold answer {text[:60]!r} reads as a solution that marks no single answer")
    return Gold(text)


def answer_as_given(stored: object) -> str | None:
    """Returns a gold answer untouched if it is text, and else as JSON."""
    text = stored if stored is None or isinstance(stored, str) else json_line(stored).strip()
    limits.check(len(text or ""), limits.TEXT_SIZE, "the gold answer", "characters")
    return text


def answer_in(solution: str) -> str | None:
    """Returns the answer that a worked solution marks. Nothing is guessed from its prose."""
    answer = _marked_in(after_thinking(solution))
    return None if is_placeholder(answer) else answer


def answer_of_solution(solution: object) -> str | None:
    """Returns the answer that a row's `solution` marks, and refuses one whose LaTeX has lost a backslash."""
    if not isinstance(solution, str):
        return None
    answer = answer_in(solution)
    if answer or "\boxed" in solution:  # That is a backspace, which has taken the place of `\b`.
        _refuse_eaten_backslashes(solution)
    return answer


def closing_answer(solution: str) -> str | None:
    """Returns all that follows the last line's marker. Unlike a response's answer, it is not cut at a word."""
    body, _, line = solution.strip().rpartition("\n")
    *before, answer = _CLOSING.split(line)
    # Alone, `A: 1, B: 2` is an answer, not a solution.
    if not before or (not body and len(before) == 1 and line[:2].upper() == "A:"):
        return None
    answer = answer.strip(" *")
    if not answer.endswith(("..", "\\right.")):
        answer = answer.removesuffix(".")
    # GSM8K's answers are single numbers. Elsewhere `1,200` may be a list.
    if _THOUSANDS.fullmatch(answer) and ("####" in solution or line.startswith("A:")):
        return answer.replace(",", "")
    return None if is_empty(answer) else answer


def is_placeholder(stored: object) -> bool:
    """Says whether a data set has written this where it has no answer."""
    return isinstance(stored, str) and bool(_PLACEHOLDER.fullmatch(stored.strip()))


def _refuse_eaten_backslashes(text: str) -> None:
    """Refuses a gold answer whose LaTeX has lost a backslash. A worked solution is checked from its last box on."""
    last_box = max(text.rfind("oxed{") - 1, 0)
    cause = eaten_backslash(text[last_box:], is_answer=len(text) < _LONGEST_BARE_ANSWER)
    if cause:
        raise ValueError(f"the gold answer holds {cause}")


def _out_of_a_list(stored: Cell) -> Cell:
    """Returns the answer that a list holds. Several texts are its parts, but the text `[1, 2]` is an interval."""
    if isinstance(stored, str) and _LIST_AS_TEXT.fullmatch(stored.strip()):
        text = stored.strip()
        stored = parse_cell(text)
        if not isinstance(stored, list) or _SINGLE_BACKSLASH.search(text):  # NumPy or a person wrote it.
            stored = [item[1] for item in _QUOTED.findall(text)]
    if not isinstance(stored, list):
        return stored
    if len(stored) <= 1:
        return _out_of_a_list(stored[0]) if stored else None
    if not all(isinstance(item, str) for item in stored):
        return stored
    limits.check(len(stored), _MOST_PARTS, "the gold answer", "parts")
    parts: list[str] = []
    for item in stored:
        answer, worked = answer_and_solution(item)
        if worked and "\n" in worked:
            raise ValueError("the gold answer is a list of solutions: name the column of the answer itself")
        if answer and not any(plainly_same(answer, part) for part in parts):
            parts.append(answer)
    return ", ".join(parts)


def _marked_in(solution: str) -> str | None:
    if "<answer>" in solution:
        return extract_answer(solution)
    boxed = set(boxes(solution))
    if not boxed or "####" in solution.strip().rpartition("\n")[2]:
        return closing_answer(solution) or extract_answer(solution, "hashes")
    return extract_answer(solution, "boxed") if len(boxed) > 1 else boxed.pop() or None


def _number_as_text(stored: object) -> str | None:
    if stored is None:
        return None
    is_number = isinstance(stored, int | float | Decimal) and not isinstance(stored, bool)
    if not is_number or not Decimal(str(stored)).is_finite():
        raise ValueError(f"the gold answer must be text or a number, not {stored!r:.60}. See --column answer=NAME")
    text = format(Decimal(str(stored)), "f")
    return text.rstrip("0").removesuffix(".") if "." in text else text
