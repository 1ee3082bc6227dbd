"""Gold answers, out of the ways in which data sets store them."""

import re
from decimal import Decimal
from typing import Any

from mshep_rl.data import limits
from mshep_rl.data.files import json_line
from mshep_rl.grading import boxes, extract_answer, is_empty

_THOUSANDS = re.compile(r"-?\d{1,3}(,\d{3})+(\.\d+)?")
CALCULATOR_NOTE = re.compile(r"<<[^<>]*>>")
_CLOSING = re.compile(r"\bthe answer is\b:?|^A:|####", re.IGNORECASE)


def answer_and_solution(stored: Any) -> tuple[str | None, str | None]:
    """The gold answer as text, and the worked solution if that is what was stored.

    72, 72.0, ["72"], "... #### 72" and "... \\boxed{72}" all give "72".
    """
    if isinstance(stored, list) and len(stored) <= 1:
        stored = stored[0] if stored else None
    if not isinstance(stored, str):
        return _number(stored), None
    limits.check(len(stored), limits.TEXT_SIZE, "the gold answer", "characters")
    text = stored.strip()
    if answer := answer_in(text):
        return answer, CALCULATOR_NOTE.sub("", text).replace("\r\n", "\n")  # A model should not learn GSM8K's notes.
    if text.endswith(("####", "\\boxed{}")) or is_empty(text):
        return None, None
    if "\n" in text and "\\begin" not in text and re.search(r"(?<![\\A-Za-z{])[A-Za-z]{3}|=.*\n.*=", text):
        # Taken whole, it would make every response wrong.
        raise ValueError(f"the gold answer {text[:60]!r} reads as a solution that marks no single answer")
    return text, None


def answer_as_given(stored: Any) -> str | None:
    """Returns a gold answer untouched if it is text, and else as JSON."""
    text = stored if stored is None or isinstance(stored, str) else json_line(stored).strip()
    limits.check(len(text or ""), limits.TEXT_SIZE, "the gold answer", "characters")
    return text


def answer_in(solution: str) -> str | None:
    """The answer that a reference solution marks. Nothing is guessed from its prose."""
    boxed = set(boxes(solution))
    if not boxed or "####" in solution.strip().rpartition("\n")[2]:
        return closing_answer(solution) or extract_answer(solution, "hashes")
    return extract_answer(solution, "boxed") if len(boxed) > 1 else boxed.pop() or None


def closing_answer(solution: str) -> str | None:
    """All that follows the last line's marker. Unlike a response's answer, it is never cut at a word or a full stop."""
    body, _, line = solution.strip().rpartition("\n")
    *before, answer = _CLOSING.split(line)
    # Alone, `A: 1, B: 2` is an answer, not a solution.
    if not before or (not body and len(before) == 1 and line[:2].upper() == "A:"):
        return None
    answer = answer.strip(" *")
    answer = answer if answer.endswith(("..", "\\right.")) else answer.removesuffix(".")
    # GSM8K's answers are single numbers. Elsewhere `1,200` may be a list.
    if _THOUSANDS.fullmatch(answer) and ("####" in solution or line.startswith("A:")):
        return answer.replace(",", "")
    return None if is_empty(answer) else answer


def _number(stored: Any) -> str | None:
    if stored is None:
        return None
    if (
        isinstance(stored, bool)
        or not isinstance(stored, int | float | Decimal)
        or not Decimal(str(stored)).is_finite()
    ):
        raise ValueError(f"the gold answer must be text or a number, not {stored!r:.60}")
    text = format(Decimal(str(stored)), "f")
    return text.rstrip("0").removesuffix(".") if "." in text else text
