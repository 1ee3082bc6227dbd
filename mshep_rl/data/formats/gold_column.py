"""Which of a row's columns holds the gold answer. A column called `answer` may just as well hold a model's."""

import re
from functools import lru_cache

from mshep_rl.data.formats.base import ANSWER_KEYS
from mshep_rl.data.formats.cells import first_key, usual_spelling, without
from mshep_rl.data.formats.choices import option_keys
from mshep_rl.data.formats.gold import answer_and_solution, answer_in
from mshep_rl.data.formats.verdicts import as_verdict
from mshep_rl.grading.equivalence import plainly_same
from mshep_rl.records import ANSWER_AS_GIVEN, Row

ATTEMPT_KEYS = ("steps", "response", "responses")

_GOLD = "gold|golden|gt|groundtruth|target|expected"
_GOLD_NAME = re.compile(
    rf"({_GOLD}|correct|right|true|actual|reference|ref|official|standard)(final)?(answers?|ans|output|result|option|choice)"
    rf"|({_GOLD})(label|value)?|answer(key|{_GOLD})|(标准|正确|参考)答案"
)
_BARE_VALUE = re.compile(r"-?\d+|[A-J]")


@lru_cache(maxsize=1024)
def names_gold(key: str) -> bool:
    """Says whether a column with this name may hold the gold answer."""
    name = usual_spelling(key)
    return name in ANSWER_KEYS or bool(_GOLD_NAME.fullmatch(re.sub(r"[\W_]", "", name)))


def with_one_gold(row: Row) -> Row:
    """Returns the row with its gold answer under a key that the formats read. Columns that disagree are refused."""
    keys = [key for key in row if names_gold(key) and row[key] is not None]
    if not keys and option_keys(*row):  # AGIEval and AQuA.
        keys = [key for key in ("label", "correct") if re.fullmatch("[A-Ja-j ]+", str(row.get(key)))]
    if not keys:
        return row
    key = first_key(row, ANSWER_KEYS) or keys[0]
    for other, value in _rivals(row, key, keys).items():
        if not _agree(row[key], value, as_given=ANSWER_AS_GIVEN in row):
            raise ValueError(
                f"`{key}` and `{other}` differ, and either could be the gold answer. Name it with "
                f"--column answer={other!r} or --column answer={key!r}, or in a recipe data.columns.answer=NAME"
            )
    if key in ANSWER_KEYS:
        return row
    return (row if ANSWER_AS_GIVEN in row else without(row, key)) | {"answer": row[key]}  # A checker may read `key`.


def _rivals(row: Row, key: str, keys: list[str]) -> Row:
    """Returns the values that could be the gold answer in place of that under `key`."""
    attempt = first_key(row, ATTEMPT_KEYS)
    rivals = {other: row[other] for other in keys if other != key}
    if "gt_cot" in row:  # Qwen's and ToRA's scripts write a shortened `answer` to `gt`.
        rivals.pop("gt", None)
    if ANSWER_AS_GIVEN in row:  # A checker's task may have a `target` beside its answer.
        return {other: value for other, value in rivals.items() if attempt or other in ANSWER_KEYS}
    # These names leave open what they hold. So they count only against a vague name, or against a model's answer.
    is_vague = usual_spelling(key) in ("target", "expected")
    if is_vague or (attempt and key in ("answer", "final_answer") and _BARE_VALUE.fullmatch(str(row[key]))):
        others = {"solution": answer_in(str(row.get("solution"))), "reference": row.get("reference")}
        if attempt != "steps" and as_verdict(row.get("label")) is None:
            others["label"] = row.get("label")
        rivals |= {name: own for name, own in others.items() if own and (is_vague or _BARE_VALUE.fullmatch(str(own)))}
    return rivals


def _agree(first: object, second: object, as_given: bool) -> bool:
    if first == second or as_given:
        return first == second
    try:
        one, other = answer_and_solution(first).answer, answer_and_solution(second).answer
    except ValueError:
        return False
    return one == other or bool(one and other and plainly_same(one, other))
