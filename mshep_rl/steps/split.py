"""Step rules, and the cutting of a response into steps.

A *cut* is the position in the text at which a step after the first opens. A rule proposes cuts. Those that fall inside
a *block*, which is maths, a LaTeX environment, a code fence or a tool's tags, are dropped. Then bare markup joins
its neighbour, and steps are merged to meet the limits.
"""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Annotated, Literal, NamedTuple

from pydantic import AfterValidator, BeforeValidator

from mshep_rl.config import user_code
from mshep_rl.errors import ConfigError, DataError
from mshep_rl.runtime import time_limit
from mshep_rl.steps import markup, version_1
from mshep_rl.steps.thinking import ThinkTags, tag_patterns

NAMED_RULES = ("line", "paragraph", "marker", "reasoning")
ONE_STEP_WARNING = (
    "come out as one step, so a step reward says no more than an outcome does. Does the step rule suit them?"
)
"""The end of the warning about responses that their rule does not cut."""

StepVersion = Literal[1, 2]
"""The version of the step rules. Under 1, bare markup may be a step, markers are English, and tags are no block."""

_LIMIT = re.compile(r" (min_length|max_steps)=(\S*)$")


class Rule(NamedTuple):
    base: str
    """The rule's name, pattern or function, without its limits."""
    min_length: int = 0
    """A step with fewer characters joins the next. The last step may be shorter."""
    max_steps: int | None = None


@lru_cache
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
    version: StepVersion = 2,
) -> list[str]:
    """Cuts a response into steps that join back to it exactly. No step is blank, so a blank text has no steps.

    Trailing whitespace belongs to the step that it ends. No cut falls inside maths, an environment, code or a tool's
    tags, or after a lead-in that ends in a colon. Under the named rules, a title or other bare markup is no step.

    Args:
        text: The response. A list is taken for its steps, which are never cut again.
        rule: Where a step opens. A rule that is text may be followed by ` min_length=N` and ` max_steps=N`.

            - `line`: at each line.
            - `paragraph`: after each blank line.
            - `marker`: at each line that starts with `Step k:`, in any of many languages. A preamble joins step 1.
            - `reasoning`: at the end of the thinking, and at paragraphs, which are merged into at most 24 steps.
            - A pattern: where it matches.
            - `module:name`: where that function cuts. Its pieces must cover the text, apart from whitespace.
            - A list of steps: where each of them stands in the text.
        think_tags: The texts that open and close the thinking, if they are none of the known ones.
        version: The task's `step_version`.

    >>> split_steps("a\\n\\nb:\\nc\\n")
    ['a\\n\\n', 'b:\\nc\\n']
    >>> split_steps("1. a 2. b", rule=r"\\d\\.")
    ['1. a ', '2. b']
    """
    if not isinstance(text, str):
        return list(text) if all(map(str.strip, text)) else split_steps("".join(text), rule=text)
    if isinstance(rule, str):
        cuts = _merged_cuts(text, parse_rule(_check_rule(rule)), think_tags, version)
    elif isinstance(rule, re.Pattern):
        cuts = _not_after_lead_ins(text, _cuts(text, rule, version))
    else:
        cuts = _cuts_between(text, rule)
    if not text.strip():
        return []
    return [text[start:end] for start, end in pairwise([0, *cuts, len(text)])]


def _merged_cuts(text: str, rule: Rule, think_tags: ThinkTags | None, version: StepVersion) -> list[int]:
    """Returns the cuts of the rule's base that markup and the rule's limits leave."""
    fixed = None
    if rule.base == "reasoning":
        closing = version_1.CLOSING if version == 1 and not think_tags else tag_patterns(think_tags)[1]
        closed_at = max((tag.end() for tag in closing.finditer(text)), default=len(text))
        if text[closed_at:].strip():
            fixed = _opening(text, closed_at, _past_whitespace(text, closed_at))
    cuts = _cuts(text, "paragraph" if rule.base == "reasoning" else rule.base, version)
    if version > 1 and rule.base in NAMED_RULES:
        spans = _pieces(text, cuts, fixed)
        cuts = _merge_bare_markup(spans, markup.bare_pieces(text, spans, think_tags), fixed)
        fixed = fixed if fixed in cuts else None
    # Under `marker` the writer has numbered the steps, so a colon does not join two.
    if rule.base != "marker" and not is_function_rule(rule.base):
        cuts = _not_after_lead_ins(text, cuts, fixed if version > 1 else None)
    if version == 1 and rule.base == "reasoning":
        spans = _pieces(text, cuts, fixed)
        kinds = (version_1.bare_piece(text[start:end]) for start, end in spans)
        cuts = _merge_bare_markup(spans, kinds, fixed, keep_fixed=True)
    if rule.min_length:
        cuts = _merge_short_steps(text, cuts, rule.min_length, fixed)
    if rule.max_steps:
        cuts = _merge_down_to(text, cuts, rule.max_steps, fixed)
    return cuts


# Proposing cuts.

_WHITESPACE = re.compile(r"\s*")


def _cuts(text: str, rule: str | re.Pattern[str], version: StepVersion) -> list[int]:
    """Returns the cuts that a rule proposes, outside any block."""
    if isinstance(rule, re.Pattern):
        openings = _pattern_openings(text, rule)
    elif rule in NAMED_RULES:
        openings = _line_openings(text, rule, version_1.MARKER if version == 1 else markup.MARKER)
    elif is_function_rule(rule):
        return _cuts_by_function(text, rule) if text.strip() else []
    else:
        openings = _pattern_openings(text, re.compile(rule, re.MULTILINE))
    blocks = _blocks(text) if version == 1 else sorted([*_blocks(text), *markup.tool_blocks(text)])
    return list(_outside_blocks(blocks, openings))[1:]


def _cuts_by_function(text: str, name: str) -> list[int]:
    function = user_code.find(name)
    with user_code.blame(name, f"the response {text[:60]!r}"):
        steps = time_limit.call(name, function, text)
        if not isinstance(steps, list | tuple):
            raise ValueError(f"it must return a list of the steps' texts, but returned {steps!r:.200}")
        return _cuts_between(text, steps)


def _line_openings(text: str, rule: str, marker: re.Pattern[str]) -> Iterator[int]:
    """Yields where each step of a named rule opens, the first included."""
    offset, after_blank = 0, True
    for line in text.split("\n"):
        blank = not line.strip()
        opens = rule == "line" or (rule == "paragraph" and after_blank) or (rule == "marker" and marker.match(line))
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


def _not_after_lead_ins(text: str, cuts: list[int], fixed: int | None = None) -> list[int]:
    pieces = pairwise([0, *cuts])
    return [
        cut for start, cut in pieces if cut == fixed or not text[start:cut].rstrip().rstrip("*_").endswith((":", "："))
    ]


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


def _outside_blocks(blocks: list[_Span], openings: Iterable[int]) -> Iterator[int]:
    spans = blocks[::-1]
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


def _pieces(text: str, cuts: list[int], fixed: int | None) -> list[_Span]:
    return list(pairwise(sorted({0, *cuts, fixed or 0, len(text)})))


def _merge_bare_markup(
    spans: list[_Span], kinds: Iterable[tuple[bool, bool]], fixed: int | None, keep_fixed: bool = False
) -> list[int]:
    """Joins a title or an opening tag to the step after it, and a rule or a closing tag to the step before.

    The cut `fixed` stays, unless only markup comes before it, or after it without `keep_fixed`.
    """
    kept: list[int] = []
    opened_at = None
    for (start, _), (is_bare, only_closes) in zip(spans, kinds, strict=True):
        if start == fixed and kept:
            opened_at = start
        if not is_bare:
            kept.append(start if opened_at is None else opened_at)
            opened_at = None
        elif opened_at is None and not only_closes:
            opened_at = start
    if keep_fixed and fixed and opened_at == fixed:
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
