"""Makes the record of a problem from what OpenRLHF's prompts hold."""

from typing import Any

from mshep_rl.data.formats.gold import answer_as_given
from mshep_rl.data.formats.problems import problem_id
from mshep_rl.ppo.rollout import RECORD_COLUMN, RolloutSettings
from mshep_rl.records import ANSWER_AS_GIVEN, Problem
from mshep_rl.scoring import stock


def problem_of(text: str, label: Any, columns: dict[str, Any], settings: RolloutSettings) -> Problem:
    """Returns the record. Only the grader for maths needs the label to be a gold answer of the kind that it knows."""
    if settings.reward_func:
        return Problem(id=problem_id(text), problem=text, answer=answer_as_given(label))
    if not settings.task.checker:
        return Problem(id=problem_id(text), problem=text, answer=stock.gold_in(label))
    if RECORD_COLUMN in columns:
        return Problem.model_validate_json(columns[RECORD_COLUMN])
    own_id = problem_id(text) if columns.get("id") is None else str(columns["id"])
    answer = answer_as_given(label) or None  # With no --data.label_key, OpenRLHF gives the empty text.
    return Problem(**columns | {"id": own_id, "problem": text, "answer": answer, ANSWER_AS_GIVEN: True})
