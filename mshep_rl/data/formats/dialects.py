"""The dialects of other people's data sets, which are given the keys that the formats know.

Each private function here translates one dialect, and returns any other row unchanged.
"""

import re

from mshep_rl.data.formats import math_shepherd
from mshep_rl.data.formats.base import ANSWER_KEYS, JUDGEMENT_KEYS, PROBLEM_KEYS, between_tags
from mshep_rl.data.formats.cells import TURN_KEYS, first_key, is_blank, parse_cell, said_by, set_aside, without
from mshep_rl.data.formats.gold import answer_in
from mshep_rl.grading import extract_answer
from mshep_rl.records import Row

KEYS = ("body", "context", "passage", *TURN_KEYS)
"""The keys of the dialects that a row may spell in any letter case."""

_GOES_ON = re.compile(r"^[^{]*\d[^{]* [a-z]{4,} ")
"""A closing sentence that goes on after its value, as a chat model's does in `4 because 2+2`."""


def to_usual_keys(row: Row) -> Row:
    """Translates each dialect that the row is in."""
    for translate in (_mistake_sets, _conversation, _values_beside_tags, _question_in_two_parts, _scored_completions):
        row = translate(row)
    solutions = row.get("solution")
    if isinstance(solutions, list) and all(isinstance(text, str) for text in solutions):  # OlympiadBench lists several.
        return row | {"solution": solutions[0] if solutions else None}
    return row


def _mistake_sets(row: Row) -> Row:
    """Reads BIG-Bench Mistake, whose `answer` is the model's, and MR-GSM8K."""
    if "mistake_index" in row and "target" in row:
        return set_aside(row, ["answer"])
    if "model_output_steps" not in row or "response" in row:
        return row
    names = {"model_output_steps": "steps", "model_output_answer_correctness": "correct"}
    return {name if names.get(name) in row else names.get(name, name): value for name, value in row.items()}


def _conversation(row: Row) -> Row:
    """Reads chat turns. The assistant's reply is a worked solution, or in RLHFlow's data a + or - for each step."""
    key = first_key(row, PROBLEM_KEYS) or first_key(row, TURN_KEYS)
    if key not in (*TURN_KEYS, "problem"):
        return row
    replies = said_by("assistant", row[key])
    if replies is None:
        return row
    rest = without(row, key)
    asked = said_by("user", row[key]) or []
    signs = [str(reply).strip() for reply in replies]
    if signs and set(signs) <= {"+", "-"} and all(isinstance(text, str) for text in asked):
        if len(signs) != len(asked):
            raise ValueError(f"the conversation has {len(asked)} steps and {len(signs)} labels")
        return rest | math_shepherd.tagged([text.rstrip() for text in asked], signs)
    reply = replies[-1] if replies else None
    if replies and first_key(rest, (*JUDGEMENT_KEYS, "finish_reason")):  # Its answer must not become the gold one.
        rest.setdefault("response", reply)
    elif isinstance(reply, str) and is_blank(rest.get("solution")):
        rest["solution"] = reply
        if not first_key(rest, ANSWER_KEYS) and _GOES_ON.search(answer_in(reply) or ""):
            rest["answer"] = extract_answer(reply, "marked")
    return rest | {"problem": row[key]}


def _values_beside_tags(row: Row) -> Row:
    """Reads OpenRLHF's PRM data, which has a tag after each step of `input`, and a list of signs or of soft labels."""
    if not math_shepherd.is_tagged(row) or not is_blank(row.get("steps")):
        return row
    key = next((name for name in ("labels", "value", "label") if isinstance(parse_cell(row.get(name)), list)), None)
    if key is None:
        return row
    values = parse_cell(row[key])
    texts = between_tags(row["input"])
    if len(values) != len(texts):
        raise ValueError(f"`{key}` has {len(values)} values for the {len(texts)} tags in `input`")
    rest = without(row, key)
    if all(value in ("+", "-") for value in values):
        return rest | math_shepherd.tagged(texts, values)
    if not all(isinstance(value, int | float) and 0 <= value <= 1 for value in values):
        raise ValueError(f"`{key}` must hold + and -, or numbers from 0 to 1, not {values!r:.60}")
    if any(0 < value < 1 for value in values) or all(isinstance(value, float) for value in values):
        rest["soft_labels"] = values
    return rest | math_shepherd.tagged(texts, ["+" if value else "-" for value in values])


def _question_in_two_parts(row: Row) -> Row:
    """Joins a question to its story: SVAMP's `Body`, AGIEval's `passage` or OlympiadBench's `context`."""
    question = row.get("question")
    if first_key(row, PROBLEM_KEYS) != "question" or not isinstance(question, str):
        return row
    separators = {"body": " ", "passage": "\n\n"} | ({"context": "\n\n"} if "final_answer" in row else {})
    for key, separator in separators.items():
        story = row.get(key)
        if isinstance(story, str) and story.strip() and story.strip() not in question:
            return without(row, key) | {"question": story.strip() + separator + question.strip()}
    return row


def _scored_completions(row: Row) -> Row:
    """Reads search-and-learn's candidates from `completions`, and the step scores of each from `scores`."""
    if row.get("completions") is None or "labels" in row or "response" in row:
        return row
    scores = parse_cell(row.get("scores"))
    if not (isinstance(scores, list) and all(isinstance(own, list) for own in scores)):
        return row
    names = {"completions": "response", "scores": "step_scores"}
    return {names.get(name, name): value for name, value in row.items()}
