"""Gives the rows of other people's data sets the keys that the formats know. Each function leaves other rows alone."""

import re

from mshep_rl.data.formats import math_shepherd
from mshep_rl.data.formats.cells import Row, first_key, is_blank, structure
from mshep_rl.data.formats.gold import answer_in
from mshep_rl.data.formats.problems import ANSWER_KEYS, PROBLEM_KEYS
from mshep_rl.data.formats.turns import TURN_KEYS, said_by
from mshep_rl.grading import extract_answer

_OF_AN_ATTEMPT = ("correct", "is_correct", "score", "reward", "label", "labels", "step_scores", "finish_reason")
_GOES_ON = re.compile(r"^[^{]*\d[^{]* [a-z]{4,} ")
"""A chat model's closing sentence goes on after its value, as in `4 because 2+2`."""


def in_usual_keys(row: Row) -> Row:
    for translate in (_conversation, _values_beside_tags, _question_in_two_parts, _gold_elsewhere, _scored_completions):
        row = translate(row)
    if isinstance(solutions := row.get("solution"), list) and all(isinstance(text, str) for text in solutions):
        return row | {"solution": solutions[0] if solutions else None}  # OlympiadBench lists several ways.
    return row


def _conversation(row: Row) -> Row:
    """The assistant's one turn is a worked solution. In RLHFlow's data, it answers each step with + or -."""
    key = first_key(row, PROBLEM_KEYS) or first_key(row, TURN_KEYS)
    if key not in (*TURN_KEYS, "problem") or (replies := said_by("assistant", row[key])) is None:
        return row
    rest = {name: value for name, value in row.items() if name != key}
    signs, asked = [str(reply).strip() for reply in replies], said_by("user", row[key]) or []
    if signs and set(signs) <= {"+", "-"} and all(isinstance(text, str) for text in asked):
        if len(signs) != len(asked):
            raise ValueError(f"the conversation has {len(asked)} steps and {len(signs)} labels")
        return rest | math_shepherd.tagged([text.rstrip() for text in asked], signs)
    if replies and first_key(rest, _OF_AN_ATTEMPT):  # Its answer must not become the gold one.
        rest.setdefault("response", replies[-1])
    elif replies and isinstance(reply := replies[-1], str) and is_blank(rest.get("solution")):
        rest["solution"] = reply
        if not first_key(rest, ANSWER_KEYS) and _GOES_ON.search(answer_in(reply) or ""):
            rest["answer"] = extract_answer(reply, "marked")
    return rest | {"problem": row[key]}


def _values_beside_tags(row: Row) -> Row:
    """OpenRLHF's PRM data has a tag after each step of `input`, and a list of signs or of soft labels."""
    key = next((name for name in ("labels", "value", "label") if isinstance(structure(row.get(name)), list)), None)
    if key is None or not math_shepherd.matches(row) or not is_blank(row.get("steps")):
        return row
    values, texts = structure(row[key]), math_shepherd.between_tags(row["input"])
    if len(values) != len(texts):
        raise ValueError(f"`{key}` has {len(values)} values for the {len(texts)} tags in `input`")
    rest = {name: value for name, value in row.items() if name != key}
    if all(value in ("+", "-") for value in values):
        return rest | math_shepherd.tagged(texts, values)
    if not all(isinstance(value, int | float) and 0 <= value <= 1 for value in values):
        raise ValueError(f"`{key}` must hold + and -, or numbers from 0 to 1, not {values!r:.60}")
    if any(0 < value < 1 for value in values) or all(isinstance(value, float) for value in values):
        rest["soft_labels"] = values
    return rest | math_shepherd.tagged(texts, ["+" if value else "-" for value in values])


def _question_in_two_parts(row: Row) -> Row:
    """SVAMP has its story in `Body`, and OlympiadBench the earlier parts of a problem in `context`."""
    if first_key(row, PROBLEM_KEYS) != "question" or not isinstance(question := row["question"], str):
        return row
    for key in ("body", "context") if "final_answer" in row else ("body",):
        if isinstance(story := row.get(key), str) and story.strip() and story.strip() not in question:
            rest = {name: value for name, value in row.items() if name != key}
            return rest | {"question": story.strip() + (" " if key == "body" else "\n\n") + question.strip()}
    return row


def _gold_elsewhere(row: Row) -> Row:
    """verl has it in `reward_model`. GSM-Hard and BIG-Bench Hard call it `target`, beside `input`."""
    if first_key(row, ANSWER_KEYS):
        return row
    if isinstance(reward := structure(row.get("reward_model")), dict) and "ground_truth" in reward:
        return row | {"answer": reward["ground_truth"]}
    if first_key(row, PROBLEM_KEYS) == "input" and "target" in row and "label" not in row:
        return {"answer" if name == "target" else name: value for name, value in row.items() if name != "answer"}
    return row


def _scored_completions(row: Row) -> Row:
    """search-and-learn keeps its candidates in `completions`, and a list of step scores for each in `scores`."""
    if row.get("completions") is None or "labels" in row or "response" in row:
        return row
    scores = structure(row.get("scores"))
    if not (isinstance(scores, list) and all(isinstance(own, list) for own in scores)):
        return row
    names = {"completions": "response", "scores": "step_scores"}
    return {names.get(name, name): value for name, value in row.items()}
