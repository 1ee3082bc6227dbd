"""Cuts a response into steps."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator

from mshep_rl import user_code
from mshep_rl.errors import ConfigError, DataError
from mshep_rl.steps.blocks import blocks

NAMED_RULES = ("line", "paragraph", "marker")

_MARKER = re.compile(r"[ \t#*]*step[ \t]+\d+[ \t*]*:", re.IGNORECASE)
_WHITESPACE = re.compile(r"\s*")


def is_function_rule(rule: object) -> bool:
    """Says whether a rule names a user's function. Text such as `Step:one`, which names no module, is a pattern."""
    if not (isinstance(rule, str) and user_code.is_function_name(rule)):
        return False
    return not rule[0].isupper() or user_code.package_exists(rule)


def check_rule(rule: str) -> str:
    """A bare word must be a rule's name, so that a misspelt one is not taken for a pattern that never matches."""
    if is_function_rule(rule):
        return rule
    if re.fullmatch(r"[\w-]*", rule) and rule not in NAMED_RULES:
        raise ConfigError(
            f"unknown step rule {rule!r}: use line, paragraph, marker, module:function, "
            "or a regular expression such as '(?:Next)'"
        )
    try:
        pattern = re.compile(rule)
    except re.error as error:
        raise ConfigError(f"the step rule {rule!r} is not a regular expression: {error}") from None
    if len(pattern.findall("\0\0")) > 2:
        raise ConfigError(f"the step rule {rule!r} matches the empty text, so it would cut at every character")
    return rule


StepRule = Annotated[str, BeforeValidator(user_code.name_of), AfterValidator(check_rule)]
"""A name in `NAMED_RULES`, a regular expression, or the `module:name` of a function `split(text) -> list[str]`."""


def split_steps(text: str | Sequence[str], rule: StepRule | re.Pattern[str] | Sequence[str] = "line") -> list[str]:
    """Pieces that join back to `text` exactly. None is blank, so a blank text has no steps.

    A step opens at each line (`line`), after each blank line (`paragraph`), at each line that starts with `Step k:`
    (`marker`, where a preamble joins step 1), or where a pattern matches. Trailing whitespace belongs to the step that
    it ends. No cut falls inside maths, an environment or a code fence, or after a lead-in that ends in a colon.

    A rule `module:name` is a function that returns the pieces. They must cover the text, apart from whitespace.

    Steps that are given, as `text` or as the `rule` for their text, are never cut again.

    >>> split_steps("a\\n\\nb:\\nc\\n")
    ['a\\n\\n', 'b:\\nc\\n']
    >>> split_steps("1. a 2. b", rule=r"\\d\\.")
    ['1. a ', '2. b']
    """
    if not isinstance(text, str):
        return list(text) if all(map(str.strip, text)) else split_steps("".join(text), rule=text)
    cuts = _cuts(text, rule) if isinstance(rule, str | re.Pattern) else _given(text, rule)
    return [text[start:end] for start, end in pairwise([0, *cuts, len(text)])] if text.strip() else []


def _cuts(text: str, rule: str | re.Pattern[str]) -> Iterable[int]:
    if isinstance(rule, str) and is_function_rule(rule):
        return _cuts_by_function(text, rule) if text.strip() else []
    if isinstance(rule, re.Pattern):
        openings = _matches(text, rule)
    elif check_rule(rule) in NAMED_RULES:
        openings = _lines(text, rule)
    else:
        openings = _matches(text, re.compile(rule, re.MULTILINE))
    outside = list(_outside_blocks(text, openings))
    if rule == "marker":  # The writer has numbered the steps, so a colon does not join two.
        return outside[1:]
    return [cut for before, cut in pairwise(outside) if not _is_lead_in(text[before:cut])]


def _cuts_by_function(text: str, name: str) -> list[int]:
    function = user_code.find(name)
    with user_code.blame(name, f"the response {text[:60]!r}"):
        steps = function(text)
        if not isinstance(steps, list | tuple):
            raise ValueError(f"it must return a list of the steps' texts, but returned {steps!r:.200}")
        return _given(text, steps)


def _lines(text: str, rule: str) -> Iterator[int]:
    """Where each step opens, the first included."""
    offset, after_blank = 0, True
    for line in text.split("\n"):
        blank = not line.strip()
        if not blank and (rule == "line" or (after_blank if rule == "paragraph" else _MARKER.match(line))):
            yield offset
        offset, after_blank = offset + len(line) + 1, blank


def _matches(text: str, pattern: re.Pattern[str]) -> Iterator[int]:
    """Likewise: at the first visible character from each match's start. So a pattern may be a marker or a separator."""
    visible = -1
    for start in (0, *(match.start() for match in pattern.finditer(text))):
        if start > visible and (visible := _past_whitespace(text, start)) < len(text):
            yield _opening(text, start, visible)


def _outside_blocks(text: str, openings: Iterable[int]) -> Iterator[int]:
    spans, closed_at = blocks(text)[::-1], 0
    for opening in openings:
        while spans and spans[-1][0] < opening:
            closed_at = max(closed_at, spans.pop()[1])
        if opening >= closed_at:
            yield opening


def _is_lead_in(piece: str) -> bool:
    return piece.rstrip().rstrip("*_").endswith((":", "："))


def _given(text: str, steps: Sequence[str]) -> list[int]:
    """Where each step after the first stands in `text`. Only the whitespace around them may differ."""
    cuts, end = [], 0
    for step in filter(str.strip, steps):
        visible = _past_whitespace(text, end)
        if not text.startswith(step.strip(), visible):
            raise DataError(f"the given step {step[:60]!r} does not come next in the text")
        cuts.append(_opening(text, end, visible))
        end = visible + len(step.strip())
    if text[end:].strip():
        raise DataError(f"the text goes on after the given steps, with {text[end:].strip()[:60]!r}")
    return cuts[1:]


def _opening(text: str, start: int, visible: int) -> int:
    """In the whitespace before a step, its own indent follows the last line break. All else trails the step before."""
    return text.rfind("\n", max(start - 1, 0), visible) + 1 or visible


def _past_whitespace(text: str, start: int) -> int:
    return match.end() if (match := _WHITESPACE.match(text, start)) else start
