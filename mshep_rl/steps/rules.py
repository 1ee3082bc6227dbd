"""Step rules. A rule is a name, a pattern or a function, and may be followed by limits on its steps."""

import re
from typing import Annotated, NamedTuple

from pydantic import AfterValidator, BeforeValidator

from mshep_rl.config import user_code
from mshep_rl.errors import ConfigError

NAMED_RULES = ("line", "paragraph", "marker", "reasoning")
REASONING_STEPS = 24
"""The `max_steps` of the rule `reasoning`, unless another is given."""
ONE_STEP_WARNING = (
    "come out as one step, so a step reward says no more than an outcome does. Does the step rule suit them?"
)
"""The end of the warning about responses that their rule does not cut."""

_LIMIT = re.compile(r" (min_length|max_steps)=(\S*)$")


class Rule(NamedTuple):
    """A step rule, taken apart."""

    base: str
    """The name, the pattern or the function."""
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
        limits.setdefault("max_steps", REASONING_STEPS)
    return Rule(rule, **limits)


def is_function_rule(rule: object) -> bool:
    """Says whether a rule names a user's function. Text such as `Step:one`, which names no module, is a pattern."""
    if not isinstance(rule, str):
        return False
    name = parse_rule(rule).base
    return user_code.is_function_name(name) and (not name[0].isupper() or user_code.package_exists(name))


def check_rule(rule: str) -> str:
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


StepRule = Annotated[str, BeforeValidator(user_code.name_of), AfterValidator(check_rule)]
"""A name in `NAMED_RULES`, a regular expression, or the `module:name` of a function `split(text) -> list[str]`.

` min_length=N` and ` max_steps=N` may follow it.
"""
