"""What a step rule is: a name, a pattern or a function, perhaps with limits on its steps."""

import re
from typing import Annotated, NamedTuple

from pydantic import AfterValidator, BeforeValidator

from mshep_rl.config import user_code
from mshep_rl.errors import ConfigError

NAMED_RULES = ("line", "paragraph", "marker", "reasoning")
REASONING_STEPS = 24
ONE_STEP = "come out as one step, so a step reward says no more than an outcome does. Does the step rule suit them?"
"""Ends the warning for responses that their rule does not cut."""

_LIMIT = re.compile(r" (min_length|max_steps)=(\S*)$")


class Rule(NamedTuple):
    base: str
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
    most = limits.get("max_steps", REASONING_STEPS if rule == "reasoning" else None)
    return Rule(rule, limits.get("min_length", 0), most)


def is_function_rule(rule: object) -> bool:
    """Says whether a rule names a user's function. Text such as `Step:one`, which names no module, is a pattern."""
    if not (isinstance(rule, str) and user_code.is_function_name(name := parse_rule(rule).base)):
        return False
    return not name[0].isupper() or user_code.package_exists(name)


def check_rule(rule: str) -> str:
    """A bare word must be a rule's name, so that a misspelt one is not taken for a pattern that never matches."""
    if is_function_rule(rule):
        return rule
    base = parse_rule(rule).base
    if re.fullmatch(r"[\w-]*", base) and base not in NAMED_RULES:
        raise ConfigError(
            f"unknown step rule {base!r}: use line, paragraph, marker, reasoning, module:function, "
            "or a regular expression such as '(?:Next)'"
        )
    if misspelt := re.fullmatch(rf"(?:{'|'.join(NAMED_RULES)}),? (\w+ ?=.*)", base):
        raise ConfigError(f"a step rule takes min_length=N and max_steps=N, each after a space, and not {misspelt[1]}")
    try:
        pattern = re.compile(base)
    except re.error as error:
        raise ConfigError(f"the step rule {base!r} is not a regular expression: {error}") from None
    if len(pattern.findall("\0\0")) > 2:
        raise ConfigError(f"the step rule {base!r} matches the empty text, so it would cut at every character")
    return rule


def refuse_looking_ahead(rule: str, what: str) -> None:
    """For work that goes step by step, and so cannot have a step's end move when more text comes."""
    if parse_rule(rule).max_steps:
        raise ConfigError(
            f"{what} goes step by step, but the cuts of the step rule `{rule}` depend on the text that follows. "
            "Use a rule without max_steps, such as `paragraph min_length=400`"
        )


StepRule = Annotated[str, BeforeValidator(user_code.name_of), AfterValidator(check_rule)]
"""A name in `NAMED_RULES`, a regular expression, or the `module:name` of a function `split(text) -> list[str]`.

` min_length=N` and ` max_steps=N` may follow it.
"""
