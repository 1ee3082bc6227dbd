"""The text of YAML: reading and writing it, and finding LaTeX that its escapes have damaged.

Limits keep a small text from becoming a huge or endless value.
"""

import io
import re
from dataclasses import dataclass

from ruamel.yaml import YAML, YAMLError, events
from ruamel.yaml.error import MarkedYAMLError

from mshep_rl.runtime.credentials import Tree

MAX_BYTES = 256 * 2**10
MAX_VALUES = 100_000
"""The most values in a text. An alias counts as all the values that it stands for."""
MAX_LEVELS = 32

_EATEN = re.compile(
    r"[\a\x08\f\v\x1b][a-z]+|\t(?:imes|heta|riangle|ilde|ext(?:bf|it|rm)?(?=\{)|frac|an(?=[ ^]?[\d(\\{^]))"
    r"|\r(?:ight|angle|floor|ceil|ho\b)|\n(?:eq\b|abla|otin)"
)
"""Finds a control character that is followed by the rest of a LaTeX command."""
_EATEN_IN_AN_ANSWER = re.compile(r"[\t\r][a-z]+|\n(?:e|u|eg|mid)\b(?! ?=)")
_ESCAPE_LETTERS = dict(zip("\a\b\f\v\x1b\t\r\n", "abfvetrn", strict=True))


def parse(text: str | bytes) -> Tree:
    """Returns the value of a YAML text. Raises ValueError if it is malformed or past a limit."""
    if len(text) > MAX_BYTES:
        raise ValueError(f"it is past the limit of {MAX_BYTES:,} bytes")
    try:
        _check_size(text)
        return _with_whole_characters(_yaml().load(text))
    except MarkedYAMLError as error:
        raise ValueError(_without_the_text(error)) from None
    except (TypeError, YAMLError) as error:
        raise ValueError(str(error)) from error


def as_text(value: object) -> str:
    text = io.StringIO()
    _yaml().dump(value, text)
    return text.getvalue()


def eaten_backslash(text: str, is_answer: bool = False) -> str | None:
    """Returns the cause and its fix, if JSON or YAML has taken the backslash of a LaTeX command for an escape.

    That turns `\\frac` into a form feed and `rac`. An answer holds no prose, so shorter commands are found in it too.
    """
    found = _EATEN.search(text)
    if not found and is_answer:
        found = _EATEN_IN_AN_ANSWER.search(text)
    if not found:
        return None
    damaged = found[0]
    command = _ESCAPE_LETTERS[damaged[0]] + damaged[1:]
    return (
        f"the control character {damaged[0]!a}, where the escape \\{command[0]} has eaten the start of \\{command}. "
        f"In JSON, and in YAML's double quotes, write \\\\{command}"
    )


def _without_the_text(error: MarkedYAMLError) -> str:
    """Returns the cause and its place. The parser's own message quotes the line, which may hold a secret."""
    problem = str(error.problem).partition(" with value ")[0]
    cause = f"{error.context}, {problem}" if error.context else problem
    mark = error.problem_mark or error.context_mark
    return f"{cause}, at line {mark.line + 1}, column {mark.column + 1}" if mark else cause


def _yaml() -> YAML:
    """Returns a parser of YAML 1.2, in which 1e-4 is a number and a repeated key is an error."""
    yaml = YAML(typ="safe", pure=True)
    yaml.default_flow_style = False
    yaml.width = 120
    yaml.representer.sort_base_mapping_type_on_output = False
    return yaml


@dataclass(eq=False)
class _Node:
    """The size that a value has once its aliases are replaced."""

    values: int = 1
    levels: int = 1


def _check_size(text: str | bytes) -> None:
    """Refuses a text that is past a limit. It reads the parser's events, so the value is never built."""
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
        if len(parents) + node.levels - 1 > MAX_LEVELS:
            raise ValueError(f"it is nested past the limit of {MAX_LEVELS} levels")
        if isinstance(event, events.CollectionStartEvent):
            parents.append(node)
            continue
        parent = parents[-1]
        parent.values += node.values
        parent.levels = max(parent.levels, node.levels + 1)
        if parent.values > MAX_VALUES:
            raise ValueError(f"its anchors expand past the limit of {MAX_VALUES:,} values")


def _with_whole_characters(value: Tree) -> Tree:
    """Joins surrogate pairs. JSON, which is also YAML, spells an emoji as two escapes, and the parser keeps both."""
    if isinstance(value, str):
        return value.encode("utf-16", "surrogatepass").decode("utf-16")
    if isinstance(value, dict):
        return {_with_whole_characters(key): _with_whole_characters(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [_with_whole_characters(inner) for inner in value]
    return value
