"""Step rules, and the cutting of a response into steps.

A *cut* is the position in the text at which a step after the first opens. A rule proposes cuts. Those that fall inside
a *block*, which is maths, a LaTeX environment or a code fence, are dropped. Then steps are merged to meet the limits.
"""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Annotated, NamedTuple

from pydantic import AfterValidator, BeforeValidator

from mshep_rl.config import user_code
from mshep_rl.errors import ConfigError, DataError
from mshep_rl.runtime import time_limit
from mshep_rl.steps.thinking import ThinkTags, tag_patterns

NAMED_RULES = ("line", "paragraph", "marker", "reasoning")
ONE_STEP_WARNING = (
    "come out as one step, so a step reward says no more than an outcome does. Does the step rule suit them?"
)
"""The end of the warning about responses that their rule does not cut."""

_LIMIT = re.compile(r" (min_length|max_steps)=(\S*)$")


class Rule(NamedTuple):
    base: str
    """The rule's name, pattern or function, without its limits."""
    min_length: int = 0
    """A step with fewer characters joins the next. The last step may be shorter."""
    max_steps: int | None = None


def parse_rule(rule: str) -> Rule:
    """Reads a text such as `paragraph min_length=200 max_steps=24`."""
    limits: dict[str, int] = {}
    while limit := _LIMIT.search(rule):
        if not re.fullmatch(r"[1-9][0-9]{0,8}", limit[2]):
            raise ConfigError(f"a step rule's {limit[1]} must be a whole number from 1 up, not {limit[2]!r}")
        limits.setdefault(limit[1], int(limit[2]))
        rule = rule[: limit.start()]
    if rule == "reasoning":
        limits.setdefault("max_steps", 24)
    return Rule(rule, **limits)


def is_function_rule(rule: object) -> bool:
    """Says whether a rule names a user's function. Text such as `Step:one`, which names no module, is a pattern."""
    if not isinstance(rule, str):
        return False
    name = parse_rule(rule).base
    return user_code.is_function_name(name) and (not name[0].isupper() or user_code.package_exists(name))


def _check_rule(rule: str) -> str:
    """Returns the rule, or raises ConfigError if it cannot be used."""
    if is_function_rule(rule):
        return rule
    base = parse_rule(rule).base
    # A bare word must be a rule's name, so that a misspelt one is not taken for a pattern that never matches.
    if re.fullmatch(r"[\w-]*", base) and base not in NAMED_RULES:
        raise ConfigError(
            f"unknown step rule {base!r}: use line, paragraph, marker, reasoning, module:function, "
            "or a regular expression such as '(?:Next)'"
        )
    misspelt = re.fullmatch(rf"(?:{'|'.join(NAMED_RULES)}),? (\w+ ?=.*)", base)
    if misspelt:
        raise ConfigError(f"a step rule takes min_length=N and max_steps=N, each after a space, and not {misspelt[1]}")
    try:
        pattern = re.compile(base)
    except re.error as error:
        raise ConfigError(f"the step rule {base!r} is not a regular expression: {error}") from None
    if len(pattern.findall("\0\0")) > 2:
        raise ConfigError(f"the step rule {base!r} matches the empty text, so it would cut at every character")
    return rule


def refuse_looking_ahead(rule: str, what: str) -> None:
    """Refuses a rule whose cuts may move when more text comes. `what` names the work that goes step by step."""
    if parse_rule(rule).max_steps:
        raise ConfigError(
            f"{what} goes step by step, but the cuts of the step rule `{rule}` depend on the text that follows. "
            "Use a rule without max_steps, such as `paragraph min_length=400`"
        )


StepRule = Annotated[str, BeforeValidator(user_code.name_of), AfterValidator(_check_rule)]
"""A rule as text, which `split_steps` describes. In a config, a function may stand for its `module:name`."""


def split_steps(
    text: str | Sequence[str],
    rule: StepRule | re.Pattern[str] | Sequence[str] = "line",
    think_tags: ThinkTags | None = None,
) -> list[str]:
    """Cuts a response into steps that join back to it exactly. No step is blank, so a blank text has no steps.

    Trailing whitespace belongs to the step that it ends. No cut falls inside maths, an environment or a code fence, or
    after a lead-in that ends in a colon.

    Args:
        text: The response. A list is taken for its steps, which are never cut again.
        rule: Where a step opens. A rule that is text may be followed by ` min_length=N` and ` max_steps=N`.

            - `line`: at each line.
            - `paragraph`: after each blank line.
            - `marker`: at each line that starts with `Step k:`. A preamble joins step 1.
            - `reasoning`: at the end of the thinking, and at paragraphs, which are merged into at most 24 steps.
            - A pattern: where it matches.
            - `module:name`: where that function cuts. Its pieces must cover the text, apart from whitespace.
            - A list of steps: where each of them stands in the text.
        think_tags: The texts that open and close the thinking, if they are none of the known ones.

    >>> split_steps("a\\n\\nb:\\nc\\n")
    ['a\\n\\n', 'b:\\nc\\n']
    >>> split_steps("1. a 2. b", rule=r"\\d\\.")
    ['1. a ', '2. b']
    """
    if not isinstance(text, str):
        return list(text) if all(map(str.strip, text)) else split_steps("".join(text), rule=text)
    if isinstance(rule, str):
        cuts = _merged_cuts(text, parse_rule(_check_rule(rule)), think_tags)
    elif isinstance(rule, re.Pattern):
        cuts = _cuts(text, rule)
    else:
        cuts = _cuts_between(text, rule)
    if not text.strip():
        return []
    return [text[start:end] for start, end in pairwise([0, *cuts, len(text)])]


def _merged_cuts(text: str, rule: Rule, think_tags: ThinkTags | None) -> list[int]:
    """Returns the cuts of the rule's base that its limits leave."""
    fixed = None
    if rule.base == "reasoning":
        cuts = _cuts(text, "paragraph")
        _, closing = tag_patterns(think_tags)
        closed_at = max((tag.end() for tag in closing.finditer(text)), default=len(text))
        if text[closed_at:].strip():
            fixed = _opening(text, closed_at, _past_whitespace(text, closed_at))
            cuts = sorted({*cuts, fixed})
        cuts = _merge_bare_markup(text, cuts, fixed)
    else:
        cuts = _cuts(text, rule.base)
    if rule.min_length:
        cuts = _merge_short_steps(text, cuts, rule.min_length, fixed)
    if rule.max_steps:
        cuts = _merge_down_to(text, cuts, rule.max_steps, fixed)
    return cuts


# Proposing cuts.

_MARKER = re.compile(
    r"(?:[ \t#*_>-]*step[ \t]*#?\d+[ \t*_]*(?:[:：)]|\.(?!\d)|[-–—] |\r?$)|[ \t]*(?:#+[ \t*]*|\*\*)step[ \t]*\d+\b)",
    re.IGNORECASE,
)
_WHITESPACE = re.compile(r"\s*")


def _cuts(text: str, rule: str | re.Pattern[str]) -> list[int]:
    """Returns the cuts of a rule that has no limits."""
    if isinstance(rule, re.Pattern):
        openings = _pattern_openings(text, rule)
    elif is_function_rule(rule):
        return _cuts_by_function(text, rule) if text.strip() else []
    elif rule in NAMED_RULES:
        openings = _line_openings(text, rule)
    else:
        openings = _pattern_openings(text, re.compile(rule, re.MULTILINE))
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
        return _cuts_between(text, steps)


def _line_openings(text: str, rule: str) -> Iterator[int]:
    """Yields where each step of a named rule opens, the first included."""
    offset, after_blank = 0, True
    for line in text.split("\n"):
        blank = not line.strip()
        opens = rule == "line" or (rule == "paragraph" and after_blank) or (rule == "marker" and _MARKER.match(line))
        if opens and not blank:
            yield offset
        offset += len(line) + 1
        after_blank = blank


def _pattern_openings(text: str, pattern: re.Pattern[str]) -> Iterator[int]:
    """Yields where each step of a pattern opens, the first included.

    That is at the first visible character from each match's start, so a pattern may be a marker or a separator.
    """
    visible = -1
    for start in (0, *(match.start() for match in pattern.finditer(text))):
        if start <= visible:
            continue
        visible = _past_whitespace(text, start)
        if visible < len(text):
            yield _opening(text, start, visible)


def _is_lead_in(piece: str) -> bool:
    return piece.rstrip().rstrip("*_").endswith((":", "："))


def _cuts_between(text: str, steps: Sequence[str]) -> list[int]:
    """Returns where each step after the first stands in `text`. Only the whitespace around them may differ."""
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
    """Returns where a step opens in the whitespace from `start` to `visible`, its first visible character.

    What follows the last line break is the step's own indent. All else trails the step before.
    """
    return text.rfind("\n", max(start - 1, 0), visible) + 1 or visible


def _past_whitespace(text: str, start: int) -> int:
    match = _WHITESPACE.match(text, start)
    return match.end() if match else start


# Keeping cuts out of blocks.

_Span = tuple[int, int]

_FENCE = re.compile(r"^[ \t]*(`{3,}(?!`)(?![^\n]*`)|~{3,})([^\n]*)", re.MULTILINE)
# Other escapes are matched only to be passed over: `\\[2pt]` is a line break, and `\$` a dollar.
_DELIMITER = re.compile(r"\\(begin|end)[ \t]*\{([^{}\n]{1,40})\}|\\.|\$\$")
_OPENER_OF = {r"\]": r"\[", r"\)": r"\("}
_PROSE = re.compile(r"\n[ \t#*]*(?:[A-Za-z]{2,},? [A-Za-z]+ [A-Za-z]|[Ss]tep \d|[A-Za-z]{2,}[:,])")


def _outside_blocks(text: str, openings: Iterable[int]) -> Iterator[int]:
    spans = _blocks(text)[::-1]
    closed_at = 0
    for opening in openings:
        while spans and spans[-1][0] < opening:
            closed_at = max(closed_at, spans.pop()[1])
        if opening >= closed_at:
            yield opening


def _blocks(text: str) -> list[_Span]:
    """Returns the blocks in the order of their starts. One may lie within another.

    A block counts only if it is closed, so a stray opener swallows nothing.
    """
    fences = list(_fences(text))
    edges = [0, *(edge for fence in fences for edge in fence), len(text)]
    between_fences = zip(edges[::2], edges[1::2], strict=True)
    maths = [span for start, end in between_fences for span in _maths(text, start, end)]
    return sorted(fences + maths)


def _fences(text: str) -> Iterator[_Span]:
    opened = None
    for fence in _FENCE.finditer(text):
        if opened and fence[1].startswith(opened[1]) and not fence[2].strip():
            yield opened.start(), fence.end(1)
            opened = None
        elif not opened or fence[1] == opened[1]:  # A fence that names a language cannot close one: it starts anew.
            opened = fence


def _maths(text: str, start: int, end: int) -> Iterator[_Span]:
    brackets: dict[str, int] = {}
    environments: dict[str, list[int]] = defaultdict(list)
    dollars = []
    for mark in _DELIMITER.finditer(text, start, end):
        if mark[0] == "$$":
            dollars.append(mark.start())
        elif mark[0] in _OPENER_OF.values():
            brackets[mark[0]] = mark.start()  # These do not nest, so an earlier one was never closed.
        elif _OPENER_OF.get(mark[0]) in brackets:
            yield brackets.pop(_OPENER_OF[mark[0]]), mark.end()
        elif mark[1] == "begin":
            environments[mark[2]].append(mark.start())
        elif mark[1] == "end" and environments[mark[2]]:
            yield environments[mark[2]].pop(), mark.end()
    yield from _dollar_pairs(text, dollars)


def _dollar_pairs(text: str, dollars: list[int]) -> Iterator[_Span]:
    """Pairs the `$$` up. If one is left over, it is the first that would enclose prose, or else the last."""
    if len(dollars) % 2:
        openers = range(0, len(dollars) - 1, 2)
        stray = next((k for k in openers if _PROSE.search(text, dollars[k], dollars[k + 1])), len(dollars) - 1)
        dollars = dollars[:stray] + dollars[stray + 1 :]
    return ((opener, closer + 2) for opener, closer in zip(dollars[::2], dollars[1::2], strict=True))


# Merging steps. In each of these functions, `fixed` is the cut at the end of the thinking, if the rule makes one.

_TURN = re.compile(
    r"[\s*]*(?:Wait|But|Hmm+|Alternatively|Actually|However|Hold on|Let me|Let['’]s"
    r"|Now|Okay|Alright|Maybe|Perhaps|#+)\W"
)
"""How a reasoning model opens a new line of thought."""
_WORTH_OF_A_TURN = 0.35
"""A cut before a turn of thought is taken over a nearer one, if it is further off by at most this share of a step."""
_HEADING = re.compile(
    r"#{1,6} (?! *[-$\\\d][^A-Za-z]*$)(?!.*\\boxed).*"
    r"|\*\*(?=.*[A-Za-z]{3})(?!.*(?:=|\\boxed|nswer\W+(?:is|\d)))[^*]{1,100}\*\*:?|<(?:think(?:ing)?|answer)>"
)
_CLOSING_MARKUP = re.compile(r"(?:[-*_=] ?){3,}|(?:</(?:think(?:ing)?|answer)>\s*)+")


def _merge_bare_markup(text: str, cuts: list[int], fixed: int | None) -> list[int]:
    """Joins a heading or an opening tag to the step after it, and a rule or a closing tag to the step before.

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


def _merge_short_steps(text: str, cuts: list[int], length: int, fixed: int | None) -> list[int]:
    """Joins each short step to the next, so that no cut depends on later text. The cut `fixed` always stays."""
    kept = [0]
    for cut in cuts:
        if cut == fixed or (cut - kept[-1] >= length and len(text[kept[-1] : cut].strip()) >= length):
            kept.append(cut)
    return kept[1:]


def _merge_down_to(text: str, cuts: list[int], most: int, fixed: int | None) -> list[int]:
    """Keeps the cuts that give at most `most` steps of like size, with `fixed` among them."""
    if len(cuts) < most:
        return cuts
    if fixed not in cuts or most == 1:
        return _even_cuts(text, 0, cuts, len(text), most)
    place = cuts.index(fixed)
    before, boundary, after = cuts[:place], cuts[place], cuts[place + 1 :]
    # The text after the thinking gets its share of the steps, as far as each side has the cuts for it.
    share = round(most * (1 - boundary / len(text)))
    share = max(share, most - len(before) - 1, 1)
    share = min(share, len(after) + 1, most - 1)
    thinking = _even_cuts(text, 0, before, boundary, most - share)
    return [*thinking, boundary, *_even_cuts(text, boundary, after, len(text), share)]


def _even_cuts(text: str, start: int, cuts: list[int], end: int, steps: int) -> list[int]:
    """Chooses each cut in turn, near the place that would leave equal parts for the remaining steps."""
    kept: list[int] = []
    for remaining in range(steps, 1, -1):
        size = (end - start) / remaining
        first = bisect_right(cuts, start)
        low = bisect_left(cuts, start + size * (1 - _WORTH_OF_A_TURN))
        high = bisect_left(cuts, start + size * (1 + _WORTH_OF_A_TURN))
        distances = {
            cut: abs(cut - start - size) - (_WORTH_OF_A_TURN * size if _TURN.match(text, cut) else 0)
            for cut in cuts[max(first, low - 1) : max(first, high) + 1]
        }
        if not distances:
            break
        start = min(distances, key=distances.__getitem__)
        kept.append(start)
    return kept
