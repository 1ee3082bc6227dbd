"""Which of a row's columns holds the gold answer. A column called `answer` may just as well hold a model's."""

import re
from functools import lru_cache

from mshep_rl.data.formats.base import ANSWER_KEYS
from mshep_rl.data.formats.cells import first_key, parse_cell, usual_spelling, without
from mshep_rl.data.formats.choices import option_keys
from mshep_rl.data.formats.gold import answer_and_solution, answer_in
from mshep_rl.data.formats.verdicts import as_verdict
from mshep_rl.grading.equivalence import plainly_same
from mshep_rl.records import ANSWER_AS_GIVEN, Row

ATTEMPT_KEYS = ("steps", "response", "responses")
GOLD_HOLDERS = ("reward_model", "reward_spec", "metadata")  # Objects with a `ground_truth`, as in verl.

_GOLD = "gold|golden|gts?|(?:rewardmodel)?groundtruth|target|expected"
_TRUSTED = "correct|right|true|actual|reference|ref|official|standard|label"
_GOLD_NAME = re.compile(
    rf"({_GOLD}|{_TRUSTED})(final)?(answers?|ans|output|result|option|choice)"
    rf"|({_GOLD})(label|value)?|(final)?answer|answer(key|{_GOLD})|(标准|正确|参考)答案"
)
_SOLUTION_NAME = re.compile(rf"(({_GOLD}|ground_truth|{_TRUSTED})_?)?solution")
_BARE_VALUE = re.compile(r"-?(\d+([./]\d+)?|\\[dt]?frac(\d|\{\d+\}){2})|[A-J]")


@lru_cache(maxsize=1024)
def names_gold(key: str) -> bool:
    """Says whether a column with this name may hold the gold answer."""
    return bool(_GOLD_NAME.fullmatch(re.sub(r"[\W_]", "", usual_spelling(key))))


def with_one_gold(row: Row) -> Row:
    """Returns the row with its gold answer under a key that the formats read. Columns that disagree are refused."""
    golds = _possible_golds(row)
    if not golds:
        return row
    key = first_key(row, ANSWER_KEYS) or next(iter(golds))
    for other, value in _rivals(row, key, without(golds, key)).items():
        if not _agree(golds[key], value, as_given=ANSWER_AS_GIVEN in row):
            raise ValueError(
                f"`{key}` and `{other}` differ, and either could be the gold answer. Name it with "
                f"--column answer={other!r} or --column answer={key!r}, or in a recipe data.columns.answer=NAME"
            )
    rest = row if ANSWER_AS_GIVEN in row else without(row, key)  # A checker may read `key`.
    return row if key in ANSWER_KEYS else rest | {"answer": golds[key]}


def _possible_golds(row: Row) -> Row:
    """Returns each value whose name fits a gold answer, under the name that `--column` takes for it."""
    objects = {key: parse_cell(row.get(key)) for key in GOLD_HOLDERS}
    golds = {f"{key}.ground_truth": cell.get("ground_truth") for key, cell in objects.items() if isinstance(cell, dict)}
    golds |= {key: value for key, value in row.items() if names_gold(key)}
    golds = {key: value for key, value in golds.items() if value is not None}
    if not golds and option_keys(*row):  # AGIEval and AQuA.
        return {key: row[key] for key in ("label", "correct") if re.fullmatch("[A-Ja-j ]+", str(row.get(key)))}
    return golds


def _rivals(row: Row, key: str, rivals: Row) -> Row:
    """Returns the values that could be the gold answer in place of that under `key`, given the other golds."""
    attempt = first_key(row, ATTEMPT_KEYS)
    if "gt_cot" in row:  # Qwen's and ToRA's scripts write a shortened `answer` to `gt`.
        rivals.pop("gt", None)
    if ANSWER_AS_GIVEN in row:  # A checker's task may have a `target` beside its answer.
        return {other: value for other, value in rivals.items() if attempt or other in ANSWER_KEYS}
    # These names leave open what they hold. So they count only against a vague name, or against a model's answer.
    is_vague = usual_spelling(key) in ("target", "expected")
    is_one_attempt = attempt == "steps" or (attempt and not isinstance(parse_cell(row[attempt]), list))
    if is_vague or (is_one_attempt and key in ("answer", "final_answer") and _BARE_VALUE.fullmatch(str(row[key]))):
        others = {name: answer_in(str(row[name])) for name in row if _SOLUTION_NAME.fullmatch(usual_spelling(name))}
        others["reference"] = row.get("reference")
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
