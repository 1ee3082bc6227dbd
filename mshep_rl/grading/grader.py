"""The verdict on a response, from the grader for maths or from a user's checker in its place."""

import logging
import re
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from typing import Literal

from mshep_rl.config import user_code
from mshep_rl.errors import DataError
from mshep_rl.grading.arithmetic import TooCostly
from mshep_rl.grading.equivalence import LONGEST_ANSWER, Comparison, is_empty
from mshep_rl.grading.extract import TOOL_OUTPUT, AnswerForm, boxes, extract_answer
from mshep_rl.grading.notation import members, normalise
from mshep_rl.grading.symbolic import Symbolic
from mshep_rl.records import SOLUTION_FIELDS, Problem
from mshep_rl.runtime import time_limit
from mshep_rl.steps.thinking import ANSWER_TAGS, after_thinking

logger = logging.getLogger(__name__)

Reason = Literal[
    "no_answer", "several_answers", "text", "number", "exact", "symbolic", "timeout", "checker", "yes_or_no"
]

_NUMBER = re.compile(r"-?\d{1,100}(?:\.\d{1,100})?", re.ASCII)
_MARKER = re.compile(r"\banswer(?: is\b:?|:)|####", re.IGNORECASE)


@dataclass(frozen=True)
class Verdict:
    """The grade of one response. A user's checker may return one too."""

    correct: bool
    answer: str | None
    """The answer that the response states, or None if it states none."""
    reason: Reason = "checker"
    """How the verdict was reached. `timeout` is any limit of time, memory or size, and counts as wrong."""


def grade(response: str, gold: str | float, form: AnswerForm = "any") -> bool:
    """Says whether a response's final answer equals the gold one. It is safe to call from any thread.

    A comparison that passes a limit of time, memory or size counts as wrong, and is logged.

    Args:
        response: The model's whole response.
        gold: The right answer, as text, LaTeX or a number. An empty one raises DataError.
        form: The form that the final answer must have, such as `boxed`. The default takes any.

    >>> grade("Half of 7 is 3.5.\\nThe answer is: 3.5", "7/2")
    True
    """
    return assess(response, gold, form).correct


def assess(response: str, gold: str | float, form: AnswerForm = "any") -> Verdict:
    """Grades a response as `grade` does, and also returns the answer that it found and the reason for the verdict.

    Args:
        response: The model's whole response.
        gold: The right answer, as text, LaTeX or a number. An empty one raises DataError.
        form: The form that the final answer must have, such as `boxed`. The default takes any.

    >>> assess("It is \\\\boxed{12} or \\\\boxed{13}.", 13)
    Verdict(correct=False, answer='12, 13', reason='several_answers')
    """
    return grade_answer(extract_answer(response, form), "" if gold is None else str(gold))


def grade_answer(answer: str | None, gold: str) -> Verdict:
    """Compares an extracted answer with the gold one. Votes group answers by this same equivalence."""
    gold = gold.strip()
    if is_empty(gold):
        raise DataError("the gold answer is empty")
    if answer is None:
        return Verdict(False, None, "no_answer")
    if answer == gold:
        return Verdict(True, answer, "text")
    if _NUMBER.fullmatch(answer) and _NUMBER.fullmatch(gold):
        return Verdict(Fraction(answer) == Fraction(gold), answer, "number")
    verdict = Verdict(False, answer, "timeout") if len(answer) > LONGEST_ANSWER else _compare(answer, gold)
    if verdict.reason == "timeout":  # This is outside the cache, and not every caller looks at the reason.
        logger.warning("The grader timed out on %.80r, which counts as wrong.", answer)
    return verdict


@lru_cache(maxsize=100_000)
def _compare(answer: str, gold: str) -> Verdict:
    symbolic = Symbolic()
    try:
        correct = Comparison(symbolic).same(answer, gold)
    except TooCostly:
        return Verdict(False, answer, "timeout")
    if not correct and len(members(normalise(answer))) > len(members(normalise(gold))):
        return Verdict(False, answer, "several_answers")
    return Verdict(correct, answer, "symbolic" if symbolic.used else "exact")


def warn_of_timeouts(count: int, total: int) -> None:
    """Logs how many of `total` verdicts had the reason `timeout`, if any had."""
    if count:
        logger.warning("The grader timed out on %d of %d answers, which count as wrong.", count, total)


# A user's checker.


def run_checker(name: str, problem: Problem, response: str, stated: str | None) -> Verdict:
    """Calls the user's `check(problem, response)`, on a copy of the problem without the fields of a solution.

    `stated` is the answer that the verdict has if the checker only says yes or no.
    """
    function = user_code.find(name)
    copy = Problem(**problem.model_dump(exclude=set(SOLUTION_FIELDS)))
    subject = f"problem {problem.id} ({problem.problem[:60]!r}), with the response {response[-60:]!r}"
    with user_code.blame(name, subject):
        result = time_limit.call(name, function, copy, response)
        if isinstance(result, Verdict):
            answer = None if result.answer is None else str(result.answer)
            return Verdict(_as_bool(result.correct), answer, result.reason)
        return Verdict(_as_bool(result), stated, "yes_or_no")


def stated_answer(response: str, form: AnswerForm) -> str | None:
    """Returns the answer of a response that a checker grades, which need not be maths.

    That is the answer in the task's form, or else what the last line states. Only a blank response has none.
    """
    in_form = None if form == "any" else extract_answer(response, form)
    if in_form:
        return in_form
    said = TOOL_OUTPUT.sub("", after_thinking(response))
    in_tags = ANSWER_TAGS.findall(said)
    line = _last_line(in_tags[-1] if in_tags else said)
    stated = (boxes(line) or _MARKER.split(line))[-1]
    return stated.strip().removesuffix(".") or line or None


def has_marked_answer(response: str, form: AnswerForm) -> bool:
    """Says whether the response has come to its answer, as far as that can be told without the checker."""
    if form != "any":
        return extract_answer(response, form) is not None
    said = TOOL_OUTPUT.sub("", after_thinking(response))
    return bool(boxes(said) or "</answer>" in said or _MARKER.search(_last_line(said)))


def _last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2]


def _as_bool(result: object) -> bool:
    if result not in (True, False):  # A forgotten `return` must not make every answer wrong.
        raise ValueError(f"it must return True, False or a Verdict, but returned {result!r:.200}")
    return bool(result)
