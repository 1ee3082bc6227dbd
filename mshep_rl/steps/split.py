"""Cuts a response into steps."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

from mshep_rl.config import user_code
from mshep_rl.errors import DataError
from mshep_rl.runtime import time_limit
from mshep_rl.steps import merging
from mshep_rl.steps.blocks import blocks
from mshep_rl.steps.rules import NAMED_RULES, Rule, StepRule, check_rule, is_function_rule, parse_rule

_MARKER = re.compile(
    r"(?:[ \t#*_>-]*step[ \t]*#?\d+[ \t*_]*(?:[:：)]|\.(?!\d)|[-–—] |\r?$)|[ \t]*(?:#+[ \t*]*|\*\*)step[ \t]*\d+\b)",
    re.IGNORECASE,
)
_WHITESPACE = re.compile(r"\s*")


def split_steps(text: str | Sequence[str], rule: StepRule | re.Pattern[str] | Sequence[str] = "line") -> list[str]:
    """Pieces that join back to `text` exactly. None is blank, so a blank text has no steps.

    A step opens at each line (`line`), after each blank line (`paragraph`), at each line that starts with `Step k:`
    (`marker`, where a preamble joins step 1), or where a pattern matches. Trailing whitespace belongs to the step that
    it ends. No cut falls inside maths, an environment or a code fence, or after a lead-in that ends in a colon.

    `reasoning` keeps at most 24 of the cuts of `paragraph`, and cuts at the end of the thinking. Any rule may be
    followed by ` min_length=N` and ` max_steps=N`.

    A rule `module:name` is a function that returns the pieces. They must cover the text, apart from whitespace.

    Steps that are given, as `text` or as the `rule` for their text, are never cut again.

    >>> split_steps("a\\n\\nb:\\nc\\n")
    ['a\\n\\n', 'b:\\nc\\n']
    >>> split_steps("1. a 2. b", rule=r"\\d\\.")
    ['1. a ', '2. b']
    """
    if not isinstance(text, str):
        return list(text) if all(map(str.strip, text)) else split_steps("".join(text), rule=text)
    if isinstance(rule, str):
        cuts = _merged_cuts(text, parse_rule(check_rule(rule)))
    else:
        cuts = _cuts(text, rule) if isinstance(rule, re.Pattern) else _given(text, rule)
    return [text[start:end] for start, end in pairwise([0, *cuts, len(text)])] if text.strip() else []


def _merged_cuts(text: str, rule: Rule) -> list[int]:
    cuts, fixed = _cuts(text, "paragraph" if rule.base == "reasoning" else rule.base), None
    if rule.base == "reasoning":
        if visible := merging.end_of_thinking(text):
            fixed = _opening(text, len(text[:visible].rstrip()), visible)
            cuts = sorted({*cuts, fixed})
        cuts = merging.without_bare_markup(text, cuts, fixed)
    if rule.min_length:
        cuts = merging.with_min_length(text, cuts, rule.min_length, fixed)
    return merging.with_max_steps(text, cuts, rule.max_steps, fixed) if rule.max_steps else cuts


def _cuts(text: str, rule: str | re.Pattern[str]) -> list[int]:
    if isinstance(rule, str) and is_function_rule(rule):
        return _cuts_by_function(text, rule) if text.strip() else []
    if isinstance(rule, re.Pattern):
        openings = _matches(text, rule)
    elif rule in NAMED_RULES:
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
        steps = time_limit.call(name, function, text)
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
