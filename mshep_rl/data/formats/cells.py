"""A row's keys and cells, however they were spelled or stored."""

import ast
import json
import re
from collections import Counter
from collections.abc import Collection
from datetime import datetime, time, timedelta
from typing import Any

from mshep_rl.data import limits
from mshep_rl.data.options import Columns
from mshep_rl.records import Row

Cell = Any
"""One value of a row from outside, which may be of any type."""

TURN_KEYS = ("messages", "conversations", "conversation")
TOTAL = re.compile(
    r"(?:(?:[a-z]+ |sub-?)?totals?|(?:total|average|mean|overall) [a-z]+|sum|average|avg|mean|overall|mittelwert|summe"
    r"|gesamt(?:summe|ergebnis)?|tota(?:al|le|l général)|somme|suma|итого|общий итог|всего|[合总総總小][计計]"
    r"|平均值?|합계)(?: \((?:n ?= ?)?\d+(?: [a-z]+)?\))? ?[:：]?|total:? \d+(?: [a-z]+)?",
    re.IGNORECASE,
)
"""The label of a spreadsheet's row of totals."""

_SPOILT = re.compile(
    r"#[¡¿]?[^\W\da-z][^\sa-z]*[!?]|#(?:N/[AD]|NV|Н/Д)|#{5,}|Err:\d{3}"  # An error, in any language.
    r"|=(?:[A-Z]{3,}\(.*\)|\$?[A-Z]\$?\d+(?:[-+*/].*)?)"  # A formula.
    r"|\d\d?-(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)|\d\.\d{5}E\+[1-9]\d"  # 1/2, and a long integer.
)
_PYTHON_OPENING = re.compile(r"""[\[{]+(['"]|True|False|None|-?\d)""")
_ROLES = {"human": "user", "gpt": "assistant", "model": "assistant"}


# Keys.


def first_key(row: Row, names: Collection[str]) -> str | None:
    """Returns the first of the names that the row has. Null counts as absent, as Parquet gives each row every key."""
    for name in names:
        if row.get(name) is not None:
            return name
    return None


def without(row: Row, *keys: str) -> Row:
    return {key: value for key, value in row.items() if key not in keys}


def unique_keys(pairs: list[tuple[str, object]]) -> Row:
    """Builds a row, and refuses a key that is given twice, of which `dict` would silently keep the last value."""
    row = dict(pairs)
    if len(row) != len(pairs):
        repeated, _ = Counter(key for key, _ in pairs).most_common(1)[0]
        raise ValueError(f"the key `{repeated}` is given twice")
    return row


def describe_keys(row: Row) -> str:
    return f"the row's keys: {', '.join(map(str, row)) or 'none':.300}"


def normalize_keys(row: Row, known: Collection[str]) -> Row:
    """Gives the known keys their usual spelling. Other keys are the user's, and stay as they are."""
    normalized: Row = {}
    for key, value in row.items():
        name = usual_spelling(key) if key not in known and usual_spelling(key) in known else key
        if name in normalized:
            twins = ", ".join(other for other in row if usual_spelling(other) == name)
            raise ValueError(f"two keys differ only in letter case or spaces: {twins}")
        normalized[name] = value
    return normalized


def apply_columns(row: Row, columns: Columns) -> Row:
    """Moves each column that the user has named to its field."""
    named = {field: name for field, name in columns if name is not None}
    found = {field: _look_up(row, name, field) for field, name in named.items()}
    moved = {_find_key(row, name) for name in named.values()}
    rest = {key: value for key, value in row.items() if key not in moved}
    # Given steps would otherwise win over the response that the user asked for.
    taken = {*found, "steps"} if "response" in found else set(found)
    return found | set_aside(rest, taken)


def set_aside(row: Row, names: Collection[str]) -> Row:
    """Renames the keys whose names are needed for other values, so that `label` becomes `source_label`."""
    kept: Row = {}
    for key, value in row.items():
        if usual_spelling(key) in names:
            key = f"source_{key}"
            while key in row or key in kept:
                key = f"source_{key}"
        kept[key] = value
    return kept


def usual_spelling(key: object) -> str:
    return str(key).strip().lower().replace(" ", "_").replace("-", "_")


def _find_key(row: Row, name: str) -> str | None:
    """Returns the row's own spelling of a key, or None if it has no such key."""
    if name in row:
        return name
    matches = [key for key in row if usual_spelling(key) == usual_spelling(name)]
    if len(matches) > 1:
        raise ValueError(f"two keys differ only in letter case or spaces: {', '.join(matches)}")
    return matches[0] if matches else None


def _look_up(row: Row, name: str, field: str) -> Cell:
    """Returns the value in a column. Unless the row has that very key, `a.b` reaches inside an object."""
    path = [name] if _find_key(row, name) else name.split(".")
    value: Cell = row
    for part in path:
        value = parse_cell(value)
        key = _find_key(value, part) if isinstance(value, dict) else None
        if key is None:
            raise ValueError(f"there is no column `{name}` to read the {field} from ({describe_keys(row)})")
        value = value[key]
    return value


# Values. Where a function takes a `name`, it is the cell's name for a message.


def is_blank(value: object) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def refuse_spoilt(value: Cell, name: str) -> None:
    """Refuses what a spreadsheet has put in the place of a value."""
    if isinstance(value, datetime | time | timedelta) or (isinstance(value, str) and _SPOILT.fullmatch(value.strip())):
        raise ValueError(
            f"`{name}` is {value}, which is a spreadsheet's error or formula, or a date or a rounded number that it "
            "has made of what was typed. Calculate the sheet, or format the cell as text and type it again"
        )


def parse_cell(value: Cell) -> Cell:
    """Returns the list or the object that a text spells, as JSON or as pandas writes it. Other values are unchanged."""
    if not isinstance(value, str):
        return value
    text = value.strip()
    if text[:1] + text[-1:] not in ("[]", "{}"):
        return value
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        if len(text) > limits.TEXT_SIZE or not _PYTHON_OPENING.match(text):
            return value
    try:
        parsed = ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return value
    # NumPy prints ['a' 'b'], which Python would read as the one step 'ab'.
    return parsed if repr(parsed).replace(", ", ",") == text.replace(", ", ",") else value


def as_list(value: Cell, name: str) -> list[Cell]:
    """Returns the list that a cell holds or spells."""
    items = parse_cell(value)
    if not isinstance(items, list):
        raise ValueError(f'`{name}` must be a list, such as ["a", "b"], not {value!r:.60}')
    return items


def as_object(value: Cell, name: str, known: Collection[str]) -> Row:
    """Returns the object that a cell holds or spells, with the known keys in their usual spelling."""
    inner = parse_cell(value)
    if not isinstance(inner, dict):
        raise ValueError(f"`{name}` must be an object, not {value!r:.60}")
    return normalize_keys(inner, known)


def as_number(value: Cell) -> float | None:
    """Returns the number in a cell that can hold nothing else, so that `0,5` is a half and `(1)` is -1, or None."""
    text = re.sub(r"^\((.*)\)$|^(.*)-$", r"-\1\2", value.strip()) if isinstance(value, str) else str(value)
    if not re.search(r"\b[1-9]\d{0,2},\d{3}$", text):  # That comma may stand between thousands.
        text = text.replace(",", ".")
    try:
        return float(re.sub("[−－]", "-", text).replace("%", "e-2"))
    except ValueError:
        return None


def as_integer(value: Cell, name: str) -> int:
    """Returns the whole number in a cell. A column with a gap in it turns 1 into 1.0, and a table into text."""
    number = as_number(value)
    if number is None or not number.is_integer():
        raise ValueError(f"`{name}` must be a whole number, not {value!r:.60}")
    return int(number)


# Chat turns, which have a `role` and a `content`, or else a `from` and a `value`.


def said_by(role: str, value: Cell) -> list[Cell] | None:
    """Returns what the user, or the assistant, says in each of their turns, or None if the cell holds no turns."""
    turns = parse_cell(value)
    if not (isinstance(turns, list) and turns and all(map(_role, turns))):
        return None
    return [_content(turn) for turn in turns if _role(turn) == role]


def question_in(problem: Cell) -> Cell:
    """Returns the user's one turn if the cell holds chat turns, and else the cell."""
    asked = said_by("user", problem)
    if asked is None:
        return problem
    if len(asked) != 1:  # Taking one of several would make a problem of half a conversation.
        raise ValueError(f"the prompt has {len(asked)} turns by the user, and a problem is one")
    return asked[0]


def _role(turn: object) -> str | None:
    """Returns who speaks, or None if this is no turn."""
    if not isinstance(turn, dict) or turn.keys().isdisjoint(("role", "from")):
        return None
    role = str(turn.get("role") or turn.get("from")).lower()
    return _ROLES.get(role, role)


def _content(turn: Row) -> Cell:
    content = turn.get("value") if turn.get("content") is None else turn["content"]
    if not isinstance(content, list):
        return content
    if not all(isinstance(part, dict) and isinstance(part.get("text"), str) for part in content):
        raise ValueError("a turn holds something else than text, such as an image")
    return "\n".join(part["text"] for part in content)
