"""Math-Shepherd's rows: `input` has the tag after each step, and `label` is the same text with + or - in its place."""

import re
from collections.abc import Callable

from mshep_rl.data import limits
from mshep_rl.data.formats.cells import Row, is_blank

TAG = "ки"
MARKERS_ADDED = "markers_added"
"""In a row that we wrote: its steps had no `Step k:` of their own, so reading takes ours off again."""

NUMBERING = re.compile(r"^\s*(?:step ?\d+ ?:\s*)+", re.IGNORECASE)
_FIRST_MARKERS = (re.compile(r"(?:Step 1:\s*)+"), re.compile(r"\b(?:step ?1 ?:\s*)+", re.IGNORECASE))
_MARKER = re.compile(r"\s*step ?(\d{1,9}) ?:", re.IGNORECASE)
_TAG_AFTER_A_STEP = re.compile(rf" ?(?<![^\W\d]){TAG}(?:\s+|$)")
_SENTENCE_END = re.compile(r"\n|[.!]\$*\s")


def matches(row: Row) -> bool:
    """OpenRLHF's prompts may have these two keys too, with a gold answer as the label. A damaged row must still
    match, or its whole text would be taken for a problem."""
    text, label = row.get("input"), row.get("label")
    if not isinstance(text, str):
        return False
    if f" {TAG}\n" in text or text.rstrip().endswith(f" {TAG}"):
        return True
    return isinstance(label, str) and (
        (TAG in text and label.rstrip().endswith(("+", "-"))) or (len(text) > 20 and label.startswith(text[:20]))
    )


def read(row: Row, note: Callable[[str], None]) -> Row:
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
        start = _first_step(text, [position for position, _ in tags], note)
        problem = text[:start].strip()
    if tags[0][0] < start:
        note(f"a tag {TAG} stands inside the question, and is not read as a step")
    steps, labels = [], []
    for position, good in tags:
        if position >= start:
            steps.append(text[start:position].strip())
            labels.append(good)
            start = position + len(TAG)
    if str(rest.pop(MARKERS_ADDED, None)).lower() == "true":
        steps = [step.removeprefix(f"Step {number}:").lstrip() for number, step in enumerate(steps, 1)]
    if is_blank(rest.get("task")):
        rest.pop("task", None)
    return {**rest, "problem": problem, "steps": steps, "labels": labels}


def between_tags(text: str) -> list[str]:
    """Returns the text before each tag. The first holds the question too, if there is one."""
    *pieces, rest = _TAG_AFTER_A_STEP.split(text)
    if rest.strip():
        raise ValueError(f"the text does not end in the tag {TAG}, so its last step has no label")
    return pieces


def tagged(texts: list[str], signs: list[str]) -> Row:
    """Returns the `input` and the `label` for steps of which the first holds the question too."""
    return {
        "input": "\n".join(f"{text} {TAG}" for text in texts),
        "label": "\n".join(f"{text} {sign}" for text, sign in zip(texts, signs, strict=True)),
    }


def ends_in_a_tag(text: object) -> bool:
    return isinstance(text, str) and bool(_TAG_AFTER_A_STEP.search(text.rstrip()[-len(TAG) - 1 :]))


def write(problem: str, steps: list[str], labels: list[bool]) -> Row:
    if not steps:
        raise ValueError("Math-Shepherd's format cannot hold a solution with no steps")
    steps = [step.strip() for step in steps]
    marked = any(marker.match(steps[0]) for marker in _FIRST_MARKERS)
    if not marked:
        steps = [f"Step {number}: {step}" for number, step in enumerate(steps, 1)]
    row = tagged([f"{problem} {steps[0]}", *steps[1:]], ["+" if good else "-" for good in labels])
    if not marked:
        row[MARKERS_ADDED] = True
    # The format has no mark for the question's end, so spell the question out where reading would find another.
    if read(row, lambda _: None)["problem"] != problem:
        row["problem"] = problem
    return row


def _signed_tags(text: str, label: str) -> list[tuple[int, bool]]:
    """Each tag's position in `text`, and its label. Arithmetic has signs too, so the two texts are walked together.

    A tag that `label` keeps is part of a word.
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
        if label.startswith(TAG, there):
            there += len(TAG)
        elif (sign := label[there : there + 1]) in ("+", "-"):
            tags.append((position, sign == "+"))
            limits.check(len(tags), limits.STEPS, "the solution", "steps")
            there += 1
        else:
            raise ValueError(f"`label` has {sign!r} for tag {len(tags) + 1}, where + or - belongs")


def _first_step(text: str, tags: list[int], note: Callable[[str], None]) -> int:
    """Where the question ends."""
    start = 0
    for end in tags:
        if start and (opening := _MARKER.match(text, start, end)) and int(opening[1]) > 1:
            break
        for marker in _FIRST_MARKERS:
            # The last one, since a question may list steps of its own.
            if found := [match.start() for match in marker.finditer(text, start, end)]:
                return found[-1]
        start = end + len(TAG)

    head = text[: tags[0]].rstrip()
    if (mark := head.rfind("?", 0, -1)) >= 0:
        note("there is no `Step 1:`, so the question is taken to end at its last question mark")
        return mark + 1
    if sentence := _SENTENCE_END.search(head):
        note("there is no `Step 1:` and no question mark, so the question is taken to be the first sentence")
        return sentence.end()
    raise ValueError("nothing shows where the question ends: there is no `Step 1:`, and no end of a sentence")
