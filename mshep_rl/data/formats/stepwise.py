"""Rows that give their steps as a list: TRL's and ProcessBench's."""

from mshep_rl.data.formats.cells import Row, as_integer, as_list, set_aside
from mshep_rl.data.formats.solutions import labels_up_to

# A row with one of these has been through a stage of ours. Its `label` may then be of the solution that it replaced.
_OF_A_STAGE = ("labels", "cut_off", "step_scores", "score")


def is_trl(row: Row) -> bool:
    """With no `labels`, `completions` more often holds whole candidates."""
    return row.get("completions") is not None and "labels" in row


def read_trl(row: Row) -> Row:
    rest = dict(row)
    record = {"steps": as_list(rest.pop("completions"), "completions"), "labels": as_list(rest.pop("labels"), "labels")}
    if "prompt" in rest:
        record["problem"] = rest.pop("prompt")
    return set_aside(rest, record) | record


def is_processbench(row: Row, ours: bool) -> bool:
    if ours and (row.get("label") is None or any(key in row for key in _OF_A_STAGE)):
        return False
    return "label" in row and row.get("labels") is None


def read_processbench(row: Row) -> Row:
    """`label` is the first wrong step."""
    rest = dict(row)
    steps = as_list(rest["steps"], "steps")
    try:
        first_wrong = as_integer(rest["label"], "label")
    except ValueError as error:
        raise ValueError(
            f"{error}: beside `steps` it is the first wrong step. If it is another field, name it, as in "
            "--column correct=label"
        ) from None
    if "correct" not in rest and "final_answer_correct" in rest:
        rest["correct"] = rest.pop("final_answer_correct")
    labels = labels_up_to(first_wrong, len(steps), "label")
    return rest | {"steps": steps, "label": first_wrong, "labels": labels}
