"""A source's own judgements of a solution: its verdict, its score and its first wrong step."""

import re

from mshep_rl.data.formats.cells import as_integer, as_number, is_blank, parse_cell, usual_spelling
from mshep_rl.data.formats.gold import answer_in
from mshep_rl.data.options import Columns
from mshep_rl.records import ANSWER_AS_GIVEN, Row

Doubts = dict[str, bool]
"""Each refusal that only a whole source can justify, and whether a row has shown it to be needless."""

FIRST_ERROR_KEYS = {
    "first_error_from_0": 0,
    "first_error_from_1": 1,
    "mistake_index": 0,  # BIG-Bench Mistake.
    "model_output_solution_first_error_step": 1,  # MR-GSM8K.
}
"""The keys of a first wrong step whose base is known, with the number that each gives to the first step."""

_VERDICTS = dict.fromkeys(("true", "yes", "correct", "right"), True)
_VERDICTS |= dict.fromkeys(("false", "no", "incorrect", "wrong"), False)
_NO_ERROR = re.compile("n/?a|none|null|nan|-|", re.IGNORECASE)
_INTEGER = re.compile(r"-?(0|[1-9]\d*)")
_NAME_THE_BASE = "Say how a first wrong step counts: --column first_error_from_0={0} or first_error_from_1={0}"


def doubt(doubts: Doubts, refusal: str, *, unless: bool) -> None:
    """Has the source refused at its end, unless this row or another settles the doubt."""
    doubts[refusal] = doubts.get(refusal, False) or unless


def labels_from_index(value: object, steps: int, key: str, base: int = 0) -> list[bool]:
    """Returns labels that are good before the first wrong step, or all good for an index below `base` or for none.

    Nobody judged the steps after the first wrong one. They count as bad, since their prefix is.
    """
    index = -1 if _NO_ERROR.fullmatch(str(value).strip()) else as_integer(value, key)
    if index not in range(-1, steps + base):
        cause = f"`{key}` is {index}, but must be -1 or the index, from {base}, of one of {steps} steps"
        raise ValueError(f"{cause}. {_NAME_THE_BASE.format('NAME')}")
    return [index < base or step < index for step in range(base, steps + base)]


def doubt_the_base(doubts: Doubts, key: str, *, unless: bool) -> None:
    cause = f"nothing shows that `{key}` is the first wrong step, counted from 0: no right solution has -1"
    doubt(doubts, f"{cause}. {_NAME_THE_BASE.format(key)}. For a verdict, use --column correct={key}", unless=unless)


def with_first_error(row: Row, columns: Columns, doubts: Doubts) -> Row:
    """Returns the row with `labels`, if it gives the index of its first wrong step."""
    labels, steps = parse_cell(row.get("labels")), len(row["steps"])
    name = columns.labels or "labels"
    if isinstance(labels, list):
        return row
    if usual_spelling(name) in FIRST_ERROR_KEYS:
        return row | {"labels": labels_from_index(labels, steps, name, FIRST_ERROR_KEYS[usual_spelling(name)])}
    if not is_blank(labels):
        if as_number(labels) is None:
            raise ValueError(f"`{name}` must be a list, not {labels!r:.60}. {_NAME_THE_BASE.format(name)}")
        doubt_the_base(doubts, name, unless=as_number(labels) == -1)
        return row | {"labels": labels_from_index(labels, steps, name)}
    key = next((key for key in FIRST_ERROR_KEYS if key in row), None)
    return row | {"labels": labels_from_index(row[key], steps, key, FIRST_ERROR_KEYS[key])} if key else row


def as_verdict(value: object) -> bool | None:
    """Returns the verdict that a cell spells, or None if it spells none."""
    if value is None or isinstance(value, bool):
        return value
    number = as_number(value)
    return bool(number) if number in (0, 1) else _VERDICTS.get(str(value).strip().lower())


def with_scores_apart(row: Row, doubts: Doubts) -> Row:
    """Moves a grader's verdict from `score` to `correct`, and Qwen's `pred_score` to `score`.

    Taken for a reward, a verdict would make best-of-N look perfect.
    """
    record = dict(row)
    score = record.get("score")
    verdict = as_verdict(score)
    if verdict is not None and ("pred_score" in record or as_number(score) is None):
        del record["score"]
        record |= {"source_score": score} if "correct" in record else {"correct": verdict}
    elif not is_blank(score):
        cause = "`score` holds only 0 and 1, or -1, as a grader's verdicts do. Say what it is"
        doubt(doubts, f"{cause}: --column correct=score or score=score", unless=as_number(score) not in (-1, 0, 1))
    if "pred_score" in record and "score" not in record:
        score = parse_cell(record.pop("pred_score"))
        if isinstance(score, list) and len(score) != 1:
            raise ValueError(
                f"`pred_score` has {len(score)} values for one response. If they are its steps' scores, "
                "say so with --column step_scores=pred_score"
            )
        record["score"] = score[0] if isinstance(score, list) else score
    return record


def is_stale(row: Row, columns: Columns, doubts: Doubts) -> bool:
    """Says whether `correct` plainly contradicts the answers. Only integers count, on which all graders agree."""
    verdict = as_verdict(row.get("correct"))
    if verdict is None or columns.correct or ANSWER_AS_GIVEN in row or row.get("cut_off") or "answered" in row:
        return False
    stated = answer_in("\n".join(map(str, row["steps"]))) if _INTEGER.fullmatch(row["answer"] or "") else None
    if not _INTEGER.fullmatch(stated or ""):
        return False
    is_right = stated == row["answer"]
    if not (verdict and is_right) and not columns.answer:
        cause = "each solution that is marked wrong ends in its row's `answer`, which may be the model's own"
        doubt(doubts, f"{cause}. Name the gold answer with --column answer=NAME", unless=not is_right)
    return verdict != is_right
