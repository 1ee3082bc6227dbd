"""The fields of a solution, made ready to validate."""

import re
from collections.abc import Callable

from mshep_rl.data import limits
from mshep_rl.data.formats import math_shepherd
from mshep_rl.data.formats.cells import Row, as_list, is_blank, structure
from mshep_rl.records import PER_STEP_FIELDS, cut_into
from mshep_rl.steps import split_steps

_SIGNS = {"+": True, "-": False}
_NEVER_NULL = ("cut_off", "too_long", "joined_as_is", "copies", "step_pooling")
_SINGLE_FIELDS = (*_NEVER_NULL, "correct", "answered", "n_rollouts", "score")


def with_response_cut(row: Row, split: Callable[[str], list[str]]) -> Row:
    """The pieces join back to the response, so it need not be kept twice."""
    rest = dict(row)
    if not isinstance(response := rest.pop("response"), str):
        raise ValueError(f"a response must be text, not {response!r:.60}")
    limits.check(len(response), limits.TEXT_SIZE, "the solution", "characters")
    if math_shepherd.ends_in_a_tag(response):
        *steps, last = math_shepherd.between_tags(response)
        return rest | {"steps": [*(f"{step}\n" for step in steps), last]}
    steps, scores = split(response), structure(rest.get("step_scores"))
    if isinstance(scores, list) and len(scores) != len(steps) and len(scores) == response.count("\n\n") + 1:
        return rest | _at_every_blank_line(response, scores)
    return rest | cut_into(steps)


def _at_every_blank_line(response: str, scores: list[float]) -> Row:
    """search-and-learn cuts so, even inside maths. A blank piece is no step, and its score is dropped."""
    scored = [(piece, score) for piece, score in zip(response.split("\n\n"), scores, strict=True) if piece.strip()]
    steps = split_steps(response, [piece for piece, _ in scored])
    return cut_into(steps) | {"step_scores": [score for _, score in scored]}


def as_others_mark_it(row: Row) -> Row:
    """Reads what a source says of a solution in its own way: that it was cut off, and where its steps end."""
    record = dict(row)
    if re.search(
        "length|max_(?:output_)?tokens", f"{record.get('finish_reason')} {record.get('finish_reasons')}", re.I
    ):
        record["cut_off"] = True
    elif record.get("is_reasoning_complete") is False:
        record["answered"] = False
        record.setdefault("correct", False)
    if isinstance(steps := record.get("steps"), list) and steps and all(map(math_shepherd.ends_in_a_tag, steps)):
        record["steps"] = [step.rstrip().removesuffix(math_shepherd.TAG).rstrip() for step in steps]
    return record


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
