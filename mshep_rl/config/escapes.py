"""Finds LaTeX whose backslash JSON or YAML has taken for an escape, as when `\\frac` becomes a form feed and `rac`."""

import re

_EATEN = re.compile(
    r"[\a\x08\f\v\x1b][a-z]+|\t(?:imes|heta|riangle|ilde|ext(?:bf|it|rm)?(?=\{)|frac|an(?=[ ^]?[\d(\\{^]))"
    r"|\r(?:ight|angle|floor|ceil|ho\b)|\n(?:eq\b|abla|otin)"
)
_EATEN_IN_AN_ANSWER = re.compile(r"[\t\r][a-z]+|\n(?:e|u|eg|mid)\b(?! ?=)")
_LETTERS = dict(zip("\a\b\f\v\x1b\t\r\n", "abfvetrn", strict=True))


def eaten_backslash(text: str, is_answer: bool = False) -> str | None:
    """Returns the cause and its remedy, if there is such a command. In an answer, shorter ones are told from prose."""
    if not (found := _EATEN.search(text) or (is_answer and _EATEN_IN_AN_ANSWER.search(text))):
        return None
    damaged = found[0]
    command = _LETTERS[damaged[0]] + damaged[1:]
    return (
        f"the control character {damaged[0]!a}, where the escape \\{command[0]} has eaten the start of \\{command}. "
        f"In JSON, and in YAML's double quotes, write \\\\{command}"
    )
