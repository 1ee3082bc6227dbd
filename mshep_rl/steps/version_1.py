"""What `step_version: 1` takes for markup. Saved runs and reward models were cut by this, so it never changes."""

import re

MARKER = re.compile(
    r"(?:[ \t#*_>-]*step[ \t]*#?\d+[ \t*_]*(?:[:：)]|\.(?!\d)|[-–—] |\r?$)|[ \t]*(?:#+[ \t*]*|\*\*)step[ \t]*\d+\b)",
    re.IGNORECASE,
)
CLOSING = re.compile(r"</think(?:ing)?>")
_HEADING = re.compile(
    r"#{1,6} (?! *[-$\\\d][^A-Za-z]*$)(?!.*\\boxed).*"
    r"|\*\*(?=.*[A-Za-z]{3})(?!.*(?:=|\\boxed|nswer\W+(?:is|\d)))[^*]{1,100}\*\*:?|<(?:think(?:ing)?|answer)>"
)
_CLOSING_MARKUP = re.compile(r"(?:[-*_=] ?){3,}|(?:</(?:think(?:ing)?|answer)>\s*)+")


def bare_piece(piece: str) -> tuple[bool, bool]:
    """Returns whether a piece is bare markup, and whether that only closes what came before."""
    others = [line for line in map(str.strip, piece.split("\n")) if line and not _CLOSING_MARKUP.fullmatch(line)]
    return all(map(_HEADING.fullmatch, others)), not others
