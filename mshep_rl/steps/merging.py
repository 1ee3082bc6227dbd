"""Drops cuts, so that no step is markup alone or too short, and so that there are not too many."""

import re
from bisect import bisect_left, bisect_right
from itertools import pairwise

from mshep_rl.steps.thinking import CLOSING

_TURN = re.compile(
    r"[\s*]*(?:Wait|But|Hmm+|Alternatively|Actually|However|Hold on|Let me|Let['’]s"
    r"|Now|Okay|Alright|Maybe|Perhaps|#+)\W"
)
"""How a reasoning model opens a new line of thought."""
_WORTH_OF_A_TURN = 0.35
"""A cut before such a word is taken over a nearer one, if it is further off by at most this share of a step."""
_HEADING = re.compile(
    r"#{1,6} (?! *[-$\\\d][^A-Za-z]*$)(?!.*\\boxed).*"
    r"|\*\*(?=.*[A-Za-z]{3})(?!.*(?:=|\\boxed|nswer\W+(?:is|\d)))[^*]{1,100}\*\*:?|<(?:think(?:ing)?|answer)>"
)
_CLOSING_MARKUP = re.compile(r"(?:[-*_=] ?){3,}|(?:</(?:think(?:ing)?|answer)>\s*)+")


def end_of_thinking(text: str) -> int | None:
    """Returns where the text that follows the thinking starts, if there is any."""
    closings = list(CLOSING.finditer(text))
    rest = text[closings[-1].end() :].lstrip() if closings else ""
    return len(text) - len(rest) if rest else None


def without_bare_markup(text: str, cuts: list[int], fixed: int | None) -> list[int]:
    """A heading or an opening tag joins the step after it. A rule or a closing tag joins the step before.

    The cut `fixed` stays, unless the thinking before it is empty.
    """
    kept: list[int] = []
    opened_at = None
    for start, end in pairwise([0, *cuts, len(text)]):
        lines = [line.strip() for line in text[start:end].split("\n") if line.strip()]
        if start == fixed and kept:
            opened_at = start
        if not all(_HEADING.fullmatch(line) or _CLOSING_MARKUP.fullmatch(line) for line in lines):
            kept.append(start if opened_at is None else opened_at)
            opened_at = None
        elif opened_at is None and not all(map(_CLOSING_MARKUP.fullmatch, lines)):
            opened_at = start
    if fixed and opened_at == fixed:  # All that it finally says is a heading, such as `### Answer: 5`.
        kept.append(fixed)
    return kept[1:]


def with_min_length(text: str, cuts: list[int], length: int, fixed: int | None) -> list[int]:
    """A short step joins the next, so no cut depends on later text. The cut `fixed` stays in any case."""
    kept = [0]
    for cut in cuts:
        if cut == fixed or (cut - kept[-1] >= length and len(text[kept[-1] : cut].strip()) >= length):
            kept.append(cut)
    return kept[1:]


def with_max_steps(text: str, cuts: list[int], most: int, fixed: int | None) -> list[int]:
    """Keeps cuts that give steps of like size, with `fixed` among them."""
    if len(cuts) < most:
        return cuts
    if fixed not in cuts or most == 1:
        return _evenly(text, 0, cuts, len(text), most)
    place = cuts.index(fixed)
    before, after = cuts[:place], cuts[place + 1 :]
    share = min(max(round(most * (1 - cuts[place] / len(text))), most - len(before) - 1, 1), len(after) + 1, most - 1)
    thinking = _evenly(text, 0, before, cuts[place], most - share)
    return [*thinking, cuts[place], *_evenly(text, cuts[place], after, len(text), share)]


def _evenly(text: str, start: int, cuts: list[int], end: int, steps: int) -> list[int]:
    """Chooses each cut in turn, near the place that would leave equal parts for the remaining steps."""
    kept: list[int] = []
    for left in range(steps, 1, -1):
        size, first = (end - start) / left, bisect_right(cuts, start)
        low, high = (bisect_left(cuts, start + size * part) for part in (1 - _WORTH_OF_A_TURN, 1 + _WORTH_OF_A_TURN))
        distances = {
            cut: abs(cut - start - size) - (_WORTH_OF_A_TURN * size if _TURN.match(text, cut) else 0)
            for cut in cuts[max(first, low - 1) : max(first, high) + 1]
        }
        if not distances:
            break
        kept.append(start := min(distances, key=distances.__getitem__))
    return kept
