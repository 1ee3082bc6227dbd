"""Reads and writes YAML, within limits that keep a small text from becoming a huge or endless value.

Finds LaTeX whose backslash JSON or YAML has taken for an escape, as when `\frac` becomes a form feed and `rac`.
"""

import io
import re
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError, events
from ruamel.yaml.error import MarkedYAMLError

MOST_BYTES = 256 * 2**10
MOST_VALUES = 100_000
"""An alias counts as all the values that it stands for."""
MOST_LEVELS = 32


def parse(text: str | bytes) -> Any:
    """Returns the value of a YAML text. Raises ValueError if it is malformed or past a limit."""
    if len(text) > MOST_BYTES:
        raise ValueError(f"it is past the limit of {MOST_BYTES:,} bytes")
    try:
        _check_size(text)
        return _with_whole_characters(_yaml().load(text))
    except MarkedYAMLError as error:
        raise ValueError(_without_the_text(error)) from None
    except (TypeError, YAMLError) as error:
        raise ValueError(str(error)) from error


def write(value: Any, path: Path) -> None:
    _yaml().dump(value, path)


def as_text(value: Any) -> str:
    _yaml().dump(value, text := io.StringIO())
    return text.getvalue()


def _without_the_text(error: MarkedYAMLError) -> str:
    """Returns the cause and its place. The parser's own message quotes the line, which may hold a secret."""
    cause = ", ".join(filter(None, (error.context, str(error.problem).partition(" with value ")[0])))
    mark = error.problem_mark or error.context_mark
    return f"{cause}, at line {mark.line + 1}, column {mark.column + 1}" if mark else cause


def _yaml() -> YAML:
    """Returns a parser of YAML 1.2, in which 1e-4 is a number and a repeated key is an error."""
    yaml = YAML(typ="safe", pure=True)
    yaml.default_flow_style = False
    yaml.width = 120
    yaml.representer.sort_base_mapping_type_on_output = False
    return yaml


class _Node:
    """The size that a value has once its aliases are replaced."""

    def __init__(self) -> None:
        self.values = self.levels = 1


def _check_size(text: str | bytes) -> None:
    anchors: dict[str, _Node] = {}
    parents = [_Node()]
    for event in _yaml().parse(text):
        if isinstance(event, events.CollectionEndEvent):
            node = parents.pop()
        elif isinstance(event, events.AliasEvent):
            node = anchors.get(event.anchor, _Node())
            if node in parents:
                raise ValueError(f"the anchor &{event.anchor} contains itself")
        elif isinstance(event, events.NodeEvent):
            node = anchors[event.anchor] = _Node()
        else:
            continue
        if len(parents) + node.levels - 1 > MOST_LEVELS:
            raise ValueError(f"it is nested past the limit of {MOST_LEVELS} levels")
        if isinstance(event, events.CollectionStartEvent):
            parents.append(node)
            continue
        parent = parents[-1]
        parent.values += node.values
        parent.levels = max(parent.levels, node.levels + 1)
        if parent.values > MOST_VALUES:
            raise ValueError(f"its anchors expand past the limit of {MOST_VALUES:,} values")


def _with_whole_characters(value: Any) -> Any:
    """JSON, which is also YAML, spells an emoji as two escapes. The parser leaves them as two halves."""
    if isinstance(value, str):
        return value.encode("utf-16", "surrogatepass").decode("utf-16")
    if isinstance(value, dict):
        return {_with_whole_characters(key): _with_whole_characters(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [_with_whole_characters(inner) for inner in value]
    return value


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
