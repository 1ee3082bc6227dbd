"""A user's checker, `check(problem, response) -> bool | Verdict`, in place of the grader for maths."""

import re

from mshep_rl.config import user_code
from mshep_rl.grading.compare import Verdict
from mshep_rl.grading.extract import AnswerForm, boxes, extract_answer
from mshep_rl.records import OF_ONE_SOLUTION, Problem
from mshep_rl.runtime import time_limit
from mshep_rl.steps.thinking import ANSWER_TAGS, after_thinking

_MARKER = re.compile(r"\banswer(?: is\b:?|:)|####", re.IGNORECASE)


def stated_answer(response: str, form: AnswerForm) -> str | None:
    """Returns the answer in the task's form, or else what the last line states. Only one that says nothing has none."""
    if form != "any" and (answer := extract_answer(response, form)):
        return answer
    said = after_thinking(response)
    line = (ANSWER_TAGS.findall(said) or [said])[-1].strip().rpartition("\n")[2]
    stated = (boxes(line) or _MARKER.split(line))[-1]
    return stated.strip().removesuffix(".") or line or None


def has_marked_answer(response: str, form: AnswerForm) -> bool:
    """Says whether the response has come to its answer, as far as that can be told without the checker."""
    if form != "any":
        return extract_answer(response, form) is not None
    said = after_thinking(response)
    return bool(boxes(said) or "</answer>" in said or _MARKER.search(said.strip().rpartition("\n")[2]))


def run_checker(name: str, problem: Problem, response: str, form: AnswerForm) -> Verdict:
    """Calls the checker on a copy of the problem's fields, without those that describe one solution."""
    function = user_code.find(name)
    row = Problem(**problem.model_dump(exclude=set(OF_ONE_SOLUTION)))
    with user_code.blame(
        name, f"problem {problem.id} ({problem.problem[:60]!r}), with the response {response[-60:]!r}"
    ):
        result = time_limit.call(name, function, row, response)
        if isinstance(result, Verdict):
            answer = None if result.answer is None else str(result.answer)
            return Verdict(_as_bool(result.correct), answer, result.reason)
        return Verdict(_as_bool(result), stated_answer(response, form), "yes_or_no")


def _as_bool(result: object) -> bool:
    if result not in (True, False):  # A forgotten `return` must not make every answer wrong.
        raise ValueError(f"it must return True, False or a Verdict, but returned {result!r:.200}")
    return bool(result)
