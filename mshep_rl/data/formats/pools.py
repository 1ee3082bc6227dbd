"""Rows that hold several candidates for one problem: Qwen's pools, and OpenAI's model solutions to GSM8K."""

import re
from typing import Any

from mshep_rl.data import limits
from mshep_rl.data.formats.cells import Row, as_list, fold, is_blank, structure
from mshep_rl.records import PER_STEP_FIELDS

RESPONSE_KEYS = ("response", "responses")
_LIST_OF_TEXTS = re.compile(r"""\s*\[\s*['"].*['"]\s*\]\s*""", re.DOTALL)
_OF_EACH_CANDIDATE = (
    *PER_STEP_FIELDS,
    *("pred_score", "score", "correct", "cut_off", "copies", "code", "pred", "report"),
    *("finish_reason", "finish_reasons", "is_reasoning_complete", "agg_scores", "completion_tokens"),
)


def is_pool(response: Any) -> bool:
    """In a table, the response `[1, 2]` is an interval, not two candidates."""
    if isinstance(response, str):
        return bool(_LIST_OF_TEXTS.fullmatch(response))
    return isinstance(response, list)


def split_pool(row: Row, key: str) -> tuple[Row, list[Row]]:
    """What the candidates share, and what is each one's own."""
    shared = dict(row)
    responses = as_list(shared.pop(key), key)
    check_size(len(responses), shared)
    candidates = [{"response": response} for response in responses]
    for name in _OF_EACH_CANDIDATE:
        if is_blank(shared.get(name)):
            shared.pop(name, None)
        elif isinstance(values := structure(shared[name]), list):
            del shared[name]
            if len(values) != len(candidates):
                raise ValueError(f"`{name}` has {len(values)} values for {len(candidates)} responses")
            for candidate, value in zip(candidates, values, strict=True):
                candidate[name] = value
        elif name in ("pred_score", "score", "correct"):
            raise ValueError(f"`{name}` must be a list with one value for each response")
    return shared, [_scored(candidate) for candidate in candidates]


def check_size(candidates: int, shared: Row) -> None:
    """Refuses a row whose records would be far larger than it is, since each has all the shared fields."""
    limits.check(candidates, limits.CANDIDATES, "the row", "candidates")
    limits.check(candidates * len(shared), limits.UNFOLDED, "the row", "fields, counted once for each candidate")


def _scored(candidate: Row) -> Row:
    """Qwen's `score` is its grader's verdict. Taken for a reward, it would make best-of-N look perfect."""
    verdict = candidate.get("score")
    if isinstance(verdict, bool) or ("pred_score" in candidate and verdict in (0, 1)):
        candidate["source_score" if "correct" in candidate else "correct"] = candidate.pop("score")
    if "pred_score" in candidate and "score" not in candidate:
        score = candidate.pop("pred_score")
        if isinstance(score, list) and len(score) != 1:
            raise ValueError(
                f"`pred_score` has {len(score)} values for one response. If they are its steps' scores, "
                "say so with --column step_scores=pred_score"
            )
        candidate["score"] = score[0] if isinstance(score, list) else score
    return candidate


def split_by_model(row: Row) -> tuple[Row, list[Row]]:
    """Here each model's name is a key, over its `solution` and `is_correct`."""
    shared, candidates = {}, []
    for key, value in row.items():
        own = fold(inner, ("solution", "is_correct")) if isinstance(inner := structure(value), dict) else {}
        if "solution" in own and "is_correct" in own:
            candidates.append(
                {"response": own.pop("solution"), "correct": own.pop("is_correct"), "generator": key, **own}
            )
        else:
            shared[key] = value
    check_size(len(candidates), shared)
    return shared, candidates
