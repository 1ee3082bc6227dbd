"""The fields that every record has: `id`, `problem`, `answer`, and the source's worked `solution`."""

import hashlib
from typing import Any

from mshep_rl.data import limits
from mshep_rl.data.formats.cells import Row, first_key, is_blank, keys_of
from mshep_rl.data.formats.gold import answer_and_solution, answer_as_given, answer_in, refuse_eaten_backslashes
from mshep_rl.data.formats.turns import question_in
from mshep_rl.records import ANSWER_AS_GIVEN

PROBLEM_KEYS = ("problem", "question", "query", "prompt", "input")
ANSWER_KEYS = ("answer", "final_answer", "gold", "gold_answer", "ground_truth", "gt")
_SURELY_GOLD = ("gold", "gold_answer", "ground_truth")


def problem_id(problem: str) -> str:
    return hashlib.sha256(problem.encode()).hexdigest()[:12]


def with_problem(row: Row, *, ours: bool = False) -> Row:
    """The row, led by the three fields. In a record of `ours`, only they are looked at."""
    rest = dict(row)
    problem = question_in(rest.pop(first_key(rest, PROBLEM_KEYS) or "problem", None))
    if not isinstance(problem, str) or not problem.strip():
        raise no_problem(row)
    limits.check(len(problem), limits.TEXT_SIZE, "the problem", "characters")
    if not ours and is_blank(rest.get("solution")):
        rest.pop("solution", None)

    stored = rest.pop("answer" if ours else first_key(rest, ANSWER_KEYS) or "answer", None)
    rest.pop("answer", None)
    rest.pop("problem", None)
    if rest.get(ANSWER_AS_GIVEN):
        answer = answer_as_given(stored)
    else:
        answer, worked = answer_and_solution(stored, saved_by_us=ours and "steps" in rest)
        if worked:
            rest.setdefault("solution", worked)
        elif answer is None and isinstance(solution := rest.get("solution"), str) and not _is_a_proof(stored):
            answer = answer_in(solution)
            if answer or "\boxed" in solution:  # That is a backspace, which has taken the place of `\b`.
                refuse_eaten_backslashes(solution)
    return {"id": _id(rest.pop("id", None), problem), "problem": problem, "answer": answer, **rest}


def _is_a_proof(stored: Any) -> bool:
    """What a proof's solution boxes is no answer to check against."""
    return "proof" in str(stored).lower() or "证明" in str(stored)


def no_problem(row: Row) -> ValueError:
    return ValueError(
        f"no text under `problem`, `question`, `query`, `prompt` or `input` ({keys_of(row)}). "
        "Name another column with --column problem=NAME, or in a recipe data.columns.problem=NAME"
    )


def check_one_gold(row: Row) -> None:
    """Beside a column called `gold`, `answer` is as likely to be the model's."""
    if (key := first_key(row, ANSWER_KEYS)) in ("answer", "final_answer") and (other := first_key(row, _SURELY_GOLD)):
        first, second = row[key], row[other]
        if not row.get(ANSWER_AS_GIVEN):
            first, second = answer_and_solution(first)[0], answer_and_solution(second)[0]
        if first != second:
            raise ValueError(f"`{key}` and `{other}` differ, so name the gold answer with --column answer=NAME")


def _id(given: Any, problem: str) -> str:
    if given in (None, ""):
        return problem_id(problem)
    if isinstance(given, float):
        if given != given:  # pandas' mark for a gap, which would put all such rows in one group.
            return problem_id(problem)
        return str(int(given) if given.is_integer() else given)
    return str(given)
