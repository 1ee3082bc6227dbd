"""A record as a row of a peer's format. Its other fields go along, so that reading the row gives the record back."""

from mshep_rl.data.formats import math_shepherd
from mshep_rl.data.formats.cells import Row, set_aside
from mshep_rl.data.formats.problems import problem_id
from mshep_rl.records import ANSWER_AS_GIVEN, Problem, Solution


def to_math_shepherd(record: Problem) -> Row:
    row = math_shepherd.write(record.problem, *_labelled_steps(record))
    rest = set_aside(_other_fields(record), {"input", "label", "completions", math_shepherd.MARKERS_ADDED})
    return {"input": row.pop("input"), "label": row.pop("label"), "task": rest.pop("task", ""), **row, **rest}


def to_trl(record: Problem) -> Row:
    """TRL adds its separator to each text as it is. So the texts are stripped, as they are when a model scores them."""
    steps, labels = _labelled_steps(record)
    row = {"prompt": record.problem.strip(), "completions": [step.strip() for step in steps], "labels": labels}
    return row | set_aside(_other_fields(record.model_copy(update={"problem": row["prompt"]})), row)


def to_openrlhf(record: Problem, prompt: str) -> Row:
    """`prompt` and `label`, and the `problem` and `answer` of a run's own prompts. Steps and scores are left out."""
    row = {"prompt": prompt, "label": record.gold, "problem": record.problem, "answer": record.gold}
    rest = _other_fields(record)
    del rest["answer"]
    if isinstance(record, Solution):
        rest = {key: rest[key] for key in ("id", "solution", ANSWER_AS_GIVEN) if key in rest}
    return row | set_aside(rest, row)


def _labelled_steps(record: Problem) -> tuple[list[str], list[bool]]:
    if not isinstance(record, Solution) or record.labels is None:
        raise ValueError("this format needs steps with `labels`: run `mshep label` first, or name them with --column")
    return record.steps, record.labels


def _other_fields(record: Problem) -> Row:
    """Less those that reading would make anew, so that a peer's own file comes back as it was.

    Steps are written stripped, so `joined_as_is` would run their words together.
    """
    left_out = ("problem", "steps", "joined_as_is", "labels")
    row = {key: value for key, value in record.row().items() if key not in left_out}
    if record.id == problem_id(record.problem):
        del row["id"]
    if record.answer is None:
        del row["answer"]
    return row
