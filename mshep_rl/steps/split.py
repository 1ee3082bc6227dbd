"""Cuts a response into steps."""

import re
from itertools import pairwise
from typing import Literal

from mshep_rl.errors import ConfigError

StepRule = Literal["line", "paragraph", "marker"]

_MARKER = re.compile(r"[ \t#*]*step[ \t]+\d+[ \t*]*:", re.IGNORECASE)


def split_steps(text: str, rule: StepRule = "line") -> list[str]:
    """Pieces that join back to `text` exactly. None is blank, so a blank text has no steps.

    A step opens at each line (`line`), after each blank line (`paragraph`), or at each line that starts with
    `Step k:` (`marker`, where a preamble joins step 1). Blank lines belong to the step that they follow.

    >>> split_steps("a\\n\\nb\\n")
    ['a\\n\\n', 'b\\n']
    """
    if rule not in ("line", "paragraph", "marker"):
        raise ConfigError(f"unknown step rule {rule!r}: use line, paragraph or marker")
    if not text.strip():
        return []
    openings = []
    offset, after_blank = 0, True
    for line in text.split("\n"):
        blank = not line.strip()
        if not blank and (rule == "line" or (after_blank if rule == "paragraph" else _MARKER.match(line))):
            openings.append(offset)
        offset, after_blank = offset + len(line) + 1, blank
    return [text[start:end] for start, end in pairwise([0, *openings[1:], len(text)])]
