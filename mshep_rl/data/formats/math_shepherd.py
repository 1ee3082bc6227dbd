"""Math-Shepherd's rows: `input` has the tag after each step, and `label` is the same text with + or - in its place."""

import re

from mshep_rl.data import limits
from mshep_rl.data.formats.base import (
    TAG,
    Context,
    Note,
    WritableFormat,
    labelled_steps,
    other_fields,
    stepwise_record,
    with_observations_in_steps,
)
from mshep_rl.data.formats.cells import is_blank, set_aside
from mshep_rl.records import Problem, Row
from mshep_rl.tasks import Task

NUMBERING = re.compile(r"^\s*(?:step ?\d+ ?:\s*)+", re.IGNORECASE)
"""The `Step k:` that opens a step."""

_MARKERS_ADDED = "markers_added"
"""The key which says that we added each `Step k:` in writing the row, so that reading takes them off again."""
_FIRST_MARKERS = (re.compile(r"(?:Step 1:\s*)+"), re.compile(r"\b(?:step ?1 ?:\s*)+", re.IGNORECASE))
_MARKER = re.compile(r"\s*step ?(\d{1,9}) ?:", re.IGNORECASE)
_SENTENCE_END = re.compile(r"\n|[.!]\$*\s")


class MathShepherd(WritableFormat):
    """The format of the paper's released data set."""

    name = "math-shepherd"
    keys = ("label", "task")

    def matches(self, row: Row, context: Context) -> bool:
        return is_tagged(row)

    def read(self, row: Row, context: Context) -> list[Row]:
        return [stepwise_record(_from_row(row, context.note), context)]

    def write(self, record: Problem, task: Task | None) -> Row:
        record = with_observations_in_steps(record)
        row = to_row(record.problem, *labelled_steps(record))
        rest = set_aside(other_fields(record), {"input", "label", "completions", _MARKERS_ADDED})
        return {"input": row.pop("input"), "label": row.pop("label"), "task": rest.pop("task", ""), **row, **rest}


def is_tagged(row: Row) -> bool:
    """Says whether the row's `input` holds tagged steps, and not a prompt whose `label` is its gold answer.

    A damaged row must count too, or its whole text would be taken for a problem.
    """
    text, label = row.get("input"), row.get("label")
    if not isinstance(text, str):
        return False
    if f" {TAG}\n" in text or text.rstrip().endswith(f" {TAG}"):
        return True
    if not isinstance(label, str):
        return False
    has_signs = TAG in text and label.rstrip().endswith(("+", "-"))
    repeats_the_input = len(text) > 20 and label.startswith(text[:20])
    return has_signs or repeats_the_input


def tagged(texts: list[str], signs: list[str]) -> Row:
    """Returns the `input` and the `label` for steps of which the first holds the question too."""
    return {
        "input": "\n".join(f"{text} {TAG}" for text in texts),
        "label": "\n".join(f"{text} {sign}" for text, sign in zip(texts, signs, strict=True)),
    }


def to_row(problem: str, steps: list[str], labels: list[bool]) -> Row:
    """Returns the row for a labelled solution. Steps that have no `Step k:` get one."""
    if not steps:
        raise ValueError("Math-Shepherd's format cannot hold a solution with no steps")
    steps = [step.strip() for step in steps]
    marked = any(marker.match(steps[0]) for marker in _FIRST_MARKERS)
    if not marked:
        steps = [f"Step {number}: {step}" for number, step in enumerate(steps, 1)]
    row = tagged([f"{problem} {steps[0]}", *steps[1:]], ["+" if good else "-" for good in labels])
    if not marked:
        row[_MARKERS_ADDED] = True
    # The format has no mark for the question's end, so spell the question out where reading would find another.
    if _from_row(row, note=lambda _: None)["problem"] != problem:
        row["problem"] = problem
    return row


def _from_row(row: Row, note: Note) -> Row:
    """Returns the row with `problem`, `steps` and `labels` in place of `input` and `label`."""
    rest = dict(row)
    text, label = rest.pop("input"), rest.pop("label", None)
    if not isinstance(label, str):
        raise ValueError(f"`input` has the tag {TAG}, but there is no text under `label`")
    limits.check(len(text), 2 * limits.TEXT_SIZE, "`input`", "characters")
    text = text.rstrip()
    tags = _signed_tags(text, label.rstrip())
    if not tags or tags[-1][0] + len(TAG) != len(text):
        raise ValueError(f"`input` does not end in the tag {TAG}, so its last step has no label")

    given = rest.pop("problem", None)
    if isinstance(given, str) and given.strip() and text.startswith(given):
        problem, start = given, len(given)
    else:
        start = _end_of_question(text, [position for position, _ in tags], note)
        problem = text[:start].strip()
    if tags[0][0] < start:
        note(f"a tag {TAG} stands inside the question, and is not read as a step")
    steps, labels = [], []
    for position, good in tags:
        if position >= start:
            steps.append(text[start:position].strip())
            labels.append(good)
            start = position + len(TAG)
    if str(rest.pop(_MARKERS_ADDED, None)).lower() == "true":
        steps = [step.removeprefix(f"Step {number}:").lstrip() for number, step in enumerate(steps, 1)]
    if is_blank(rest.get("task")):
        rest.pop("task", None)
    return {**rest, "problem": problem, "steps": steps, "labels": labels}


def _signed_tags(text: str, label: str) -> list[tuple[int, bool]]:
    """Returns each tag's position in `text`, and whether its step is good.

    Arithmetic has signs too, so the two texts are walked together. A tag that `label` keeps is part of a word.
    """
    tags: list[tuple[int, bool]] = []
    here = there = 0
    while True:
        position = text.find(TAG, here)
        between = text[here:] if position < 0 else text[here:position]
        if not label.startswith(between, there) or (position < 0 and there + len(between) != len(label)):
            same = next((k for k, char in enumerate(between) if not label.startswith(char, there + k)), len(between))
            raise ValueError(
                f"`input` and `label` differ in more than their tags: {text[here + same :][:30]!r} "
                f"against {label[there + same :][:30]!r}"
            )
        if position < 0:
            return tags
        here, there = position + len(TAG), there + len(between)
        sign = label[there : there + 1]
        if label.startswith(TAG, there):
            there += len(TAG)
        elif sign in ("+", "-"):
            tags.append((position, sign == "+"))
            limits.check(len(tags), limits.STEPS, "the solution", "steps")
            there += 1
        else:
            raise ValueError(f"`label` has {sign!r} for tag {len(tags) + 1}, where + or - belongs")


def _end_of_question(text: str, tags: list[int], note: Note) -> int:
    """Returns the position in `text` at which the question ends, given the positions of the tags."""
    start = 0
    for end in tags:
        opening = _MARKER.match(text, start, end)
        if start and opening and int(opening[1]) > 1:
            break
        for marker in _FIRST_MARKERS:
            found = [match.start() for match in marker.finditer(text, start, end)]
            if found:
                return found[-1]  # A question may list steps of its own.
        start = end + len(TAG)

    head = text[: tags[0]].rstrip()
    mark = head.rfind("?", 0, -1)
    if mark >= 0:
        note("there is no `Step 1:`, so the question is taken to end at its last question mark")
        return mark + 1
    if sentence := _SENTENCE_END.search(head):
        note("there is no `Step 1:` and no question mark, so the question is taken to be the first sentence")
        return sentence.end()
    raise ValueError("nothing shows where the question ends: there is no `Step 1:`, and no end of a sentence")
