"""The fields of a solution, made ready to validate."""

import re
from collections.abc import Callable

from mshep_rl.data import limits
from mshep_rl.data.formats.cells import Row, as_list, is_blank
from mshep_rl.records import PER_STEP_FIELDS, cut_into

_SIGNS = {"+": True, "-": False}
_NEVER_NULL = ("cut_off", "too_long", "joined_as_is")
_SINGLE_FIELDS = (*_NEVER_NULL, "correct", "answered", "n_rollouts", "score")


def with_response_cut(row: Row, split: Callable[[str], list[str]]) -> Row:
    """The pieces join back to the response, so it need not be kept twice."""
    rest = dict(row)
    if not isinstance(response := rest.pop("response"), str):
        raise ValueError(f"a response must be text, not {response!r:.60}")
    limits.check(len(response), limits.TEXT_SIZE, "the solution", "characters")
    return rest | cut_into(split(response))


def with_steps(row: Row) -> Row:
    record = dict(row)
    try:
        steps = record["steps"] = as_list(record["steps"], "steps")
    except ValueError as error:
        raise ValueError(f"{error}. To have a text cut into steps, name it with --column response=NAME") from None
    limits.check(len(steps), limits.STEPS, "the solution", "steps")
    size = sum(len(step) for step in steps if isinstance(step, str))
    limits.check(size, limits.TEXT_SIZE, "the solution", "characters")
    if re.fullmatch(r"-?\d+(\.0)?", str(record.get("labels")).strip()):
        record["labels"] = labels_up_to(int(float(record["labels"])), len(steps), "labels")
    for name in (*PER_STEP_FIELDS, *_SINGLE_FIELDS):
        if name not in record or (record[name] is None and name not in _NEVER_NULL):
            continue
        if is_blank(record[name]):  # An empty cell.
            del record[name]
        elif name in PER_STEP_FIELDS:
            record[name] = as_list(record[name], name)
        elif isinstance(record[name], str):
            record[name] = record[name].strip()
    if labels := record.get("labels"):
        record["labels"] = [_SIGNS.get(label, label) if isinstance(label, str) else label for label in labels]
    return record


def labels_up_to(first_wrong: int, steps: int, key: str) -> list[bool]:
    """Nobody judged the steps after the first wrong one. They are bad here, as their prefix is."""
    if first_wrong not in range(-1, steps):
        raise ValueError(f"`{key}` is {first_wrong}, but must be -1 or the index, from 0, of one of {steps} steps")
    return [first_wrong < 0 or index < first_wrong for index in range(steps)]
