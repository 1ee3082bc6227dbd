"""Chat turns, as `role` and `content` or as `from` and `value`."""

from typing import Any

from mshep_rl.data.formats.cells import structure

TURN_KEYS = ("messages", "conversations", "conversation")
_ROLES = {"human": "user", "gpt": "assistant", "model": "assistant"}


def said_by(role: str, value: Any) -> list[Any] | None:
    """Returns what the user, or the assistant, says in each of their turns. None if these are no turns."""
    turns = structure(value)
    if not (isinstance(turns, list) and turns and all(map(_is_a_turn, turns))):
        return None
    return [_content(turn) for turn in turns if _role(turn) == role]


def question_in(problem: Any) -> Any:
    """Of chat turns, returns the user's. More than one would make a problem of half a conversation."""
    if (asked := said_by("user", problem)) is None:
        return problem
    if len(asked) != 1:
        raise ValueError(f"the prompt has {len(asked)} turns by the user, and a problem is one")
    return asked[0]


def _is_a_turn(turn: Any) -> bool:
    return isinstance(turn, dict) and ("role" in turn or "from" in turn)


def _role(turn: dict[str, Any]) -> str:
    role = str(turn.get("role") or turn.get("from")).lower()
    return _ROLES.get(role, role)


def _content(turn: dict[str, Any]) -> Any:
    content = turn.get("value") if turn.get("content") is None else turn["content"]
    if not isinstance(content, list):
        return content
    if not all(isinstance(part, dict) and isinstance(part.get("text"), str) for part in content):
        raise ValueError("a turn holds something else than text, such as an image")
    return "\n".join(part["text"] for part in content)
