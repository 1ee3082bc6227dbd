"""Recognises a row's format by its keys, and gives it the fields of a record. Bad rows raise ValueError."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal

from mshep_rl.config.escapes import eaten_backslash
from mshep_rl.data.formats import dialects, math_shepherd, omegaprm, pools, prm800k, stepwise
from mshep_rl.data.formats.cells import Row, first_key, fold, is_blank, keys_of, rename
from mshep_rl.data.formats.gold import answer_in, closing_answer, is_placeholder
from mshep_rl.data.formats.problems import ANSWER_KEYS, PROBLEM_KEYS, check_one_gold, no_problem, with_problem
from mshep_rl.data.formats.solutions import as_others_mark_it, with_response_cut, with_steps
from mshep_rl.data.formats.turns import TURN_KEYS
from mshep_rl.data.options import Columns, Reading
from mshep_rl.records import ANSWER_AS_GIVEN, Solution
from mshep_rl.steps import split_steps

__all__ = ["Want", "to_record", "to_records"]

Want = Literal["problems", "solutions", "either"]

_OUR_KEYS = frozenset(Solution.model_fields)
_KNOWN_KEYS = _OUR_KEYS | {
    *(*PROBLEM_KEYS, *ANSWER_KEYS, *pools.RESPONSE_KEYS),
    *("label", "task", "completions", "final_answer_correct", "pred_score", "code", "pred", "report"),
    *("original_question", "finish_reason", "body", "context", "target", *TURN_KEYS),
}
_NO_COLUMNS = Columns()
_BY_LINE, _BY_PARAGRAPH = partial(split_steps, rule="line"), partial(split_steps, rule="paragraph")


def to_record(row: Any, reading: Reading | None = None) -> dict[str, Any]:
    """Returns the fields of the problem in a row of any format."""
    return to_records(row, "problems", reading or Reading(), lambda _: None)[1][0]


def to_records(row: Any, want: Want, reading: Reading, note: Callable[[str], None]) -> tuple[str, list[Row]]:
    """The format's name, and the row's records: one problem, or each solution. `note` hears of what was assumed."""
    if not isinstance(row, dict):
        raise ValueError(f"a row must be a JSON object, not {type(row).__name__}")
    named = reading.columns or _NO_COLUMNS
    if reading.columns:
        row = rename(row, named)
    if reading.answers_as_given:
        if _answer_was_extracted(row):
            note(
                "the gold answer looks as if the rules of maths took it out of a longer one, which the checker then "
                "cannot see: give the task to whatever first reads the data"
            )
        row = row | {ANSWER_AS_GIVEN: True}
    # A record keeps its source's other keys, which must not be taken for that source's format a second time.
    ours = "id" in row and "problem" in row and "answer" in row and (want == "problems" or "steps" in row)
    ours = ours and isinstance(row["id"], str) and not named.answer
    if ours and want == "problems":
        return "records", [with_problem(fold(row, _OUR_KEYS), ours=True)]
    row = fold(row, _OUR_KEYS if ours else _KNOWN_KEYS)
    if not ours:
        row = dialects.in_usual_keys(row)
    if (key := first_key(row, PROBLEM_KEYS)) is None:
        raise no_problem(row)
    if isinstance(row[key], str) and (cause := eaten_backslash(row[key])):
        note(f"the problem holds {cause}")
    if not ours and not named.answer and not _is_export(row):
        check_one_gold(row)

    if stepped := _given_steps(row, ours, want, reading, note):
        name, record = stepped
        record = with_problem(record, ours=ours)
        if is_placeholder(record["answer"]) and ANSWER_AS_GIVEN not in record:
            note("the gold answer looks like a placeholder, but is kept, since the solution may have been graded by it")
        return name, [record if want == "problems" else with_steps(record if ours else as_others_mark_it(record))]

    if omegaprm.matches(row):
        problem = with_problem({key: value for key, value in row.items() if key != omegaprm.KEY})
        paths = [] if want == "problems" else omegaprm.solutions(row[omegaprm.KEY], problem["problem"])
        pools.check_size(len(paths), problem)
        return "omegaprm", [with_steps(problem | path) for path in paths] or [problem]

    name, shared, candidates = _whole_texts(row, want, named)
    problem = with_problem(shared)
    if want == "problems" or (want == "either" and candidates is None):
        if want == "either" and not is_blank(row.get("labels")):
            raise ValueError(f"there are `labels` but no steps ({keys_of(row)}). Name them with --column steps=NAME")
        return name, [problem]
    if candidates is None:
        raise ValueError(
            f"there is a problem but no solution: no `steps` and no `response` ({keys_of(row)}). "
            "Name its column with --column steps=NAME or --column response=NAME"
        )
    if not candidates:
        raise ValueError("the list of responses is empty")
    if name == "metamathqa":
        note("there is no gold answer but the one that `response` ends in, so each solution counts as right")
    split = reading.split or (_BY_PARAGRAPH if name == "pool" else _BY_LINE)
    return name, [with_steps(as_others_mark_it(with_response_cut(problem | own, split))) for own in candidates]


def _answer_was_extracted(row: Row) -> bool:
    """Says whether this is a record whose answer a reader found in the source's, which it kept as the `solution`."""
    if ANSWER_AS_GIVEN in row or "id" not in row or not isinstance(row.get("solution"), str):
        return False
    return row.get("answer") is not None and answer_in(row["solution"]) == row["answer"]


def _label_is_gold(row: Row) -> bool:
    return first_key(row, ANSWER_KEYS) is None or row["label"] == row.get("answer")


def _is_export(row: Row) -> bool:
    """In these two formats, only `mshep convert` writes an `answer`, and it is the gold one."""
    return stepwise.is_trl(row) or math_shepherd.matches(row)


def _given_steps(
    row: Row, ours: bool, want: Want, reading: Reading, note: Callable[[str], None]
) -> tuple[str, Row] | None:
    if not is_blank(row.get("steps")):
        if want != "problems" and stepwise.is_processbench(row, ours):
            return "processbench", stepwise.read_processbench(row)
        return "records", row
    if prm800k.matches(row):
        return "prm800k", prm800k.read(row, reading.neutral == "good", note)
    if stepwise.is_trl(row):
        return "trl", stepwise.read_trl(row)
    if math_shepherd.matches(row):
        return "math-shepherd", math_shepherd.read(row, note)
    return None


def _whole_texts(row: Row, want: Want, named: Columns) -> tuple[str, Row, list[Row] | None]:
    """The format's name, the problem's fields, and each candidate's own, if the format has candidates."""
    row = {key: value for key, value in row.items() if key != "steps"}
    has_gold = any(key in row for key in (*ANSWER_KEYS, "solution"))
    if key := first_key(row, pools.RESPONSE_KEYS):
        if pools.is_pool(row[key]):
            return "pool", *pools.split_pool(row, key)
        response = row.pop(key)
        # A verdict or a score shows that the response is a model's attempt, whose answer must not become the gold one.
        judged = named.response or first_key(row, ("correct", "score", "pred_score", "label", "labels", "step_scores"))
        if first_key(row, PROBLEM_KEYS) == "query" and not has_gold and not judged and isinstance(response, str):
            row |= {"answer": closing_answer(response) or answer_in(response), "solution": response}
            return "metamathqa", row, [{"response": response}] if want == "solutions" else None
        return "responses", row | {key: response} if want == "problems" else row, [{"response": response}]
    if "ground_truth" in row:
        shared, candidates = pools.split_by_model(row)
        if candidates:
            return "gsm8k-solutions", shared, candidates
    if want != "problems" and row.get("completions") is not None:
        raise ValueError(
            "there are `completions` but no `labels`. Say what they are, with --column steps=completions "
            "or --column response=completions"
        )
    if "label" in row and first_key(row, ("prompt", "input")) and _label_is_gold(row):
        row["answer"] = row.pop("label")
        if row.get("prompt") == row.get("problem"):
            row.pop("prompt", None)
        return "openrlhf", row, None
    return "problems", row, None
