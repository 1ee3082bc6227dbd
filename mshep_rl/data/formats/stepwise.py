"""The formats that give a solution's steps as a list: our own records, ProcessBench's rows and TRL's."""

from mshep_rl.data.formats import base
from mshep_rl.data.formats.base import Context, Format, WritableFormat, labelled_steps, other_fields, stepwise_record
from mshep_rl.data.formats.cells import as_integer, as_list, is_blank, set_aside
from mshep_rl.data.formats.verdicts import FIRST_ERROR_KEYS, as_verdict, doubt_the_base, labels_from_index
from mshep_rl.records import Problem, Row
from mshep_rl.tasks import Task


class Records(WritableFormat):
    """Our own records, and any other row with `steps`."""

    name = "records"

    def matches(self, row: Row, context: Context) -> bool:
        return not is_blank(row.get("steps"))

    def read(self, row: Row, context: Context) -> list[Row]:
        return [stepwise_record(row, context)]

    def write(self, record: Problem, task: Task | None) -> Row:
        return record.row()


class ProcessBench(Format):
    """ProcessBench's rows, in which `label` is the index of the first wrong one of the `steps`."""

    name = "processbench"
    keys = ("label", "final_answer_correct")

    def matches(self, row: Row, context: Context) -> bool:
        if "label" not in row or context.want == "problems" or is_blank(row.get("steps")):
            return False
        if context.is_record and (row["label"] is None or base.has_been_through_a_stage(row)):
            return False
        return row.get("labels") is None and row.keys().isdisjoint(FIRST_ERROR_KEYS)

    def read(self, row: Row, context: Context) -> list[Row]:
        rest = dict(row)
        steps = as_list(rest["steps"], "steps")
        try:
            first_wrong = as_integer(rest["label"], "label")
        except ValueError as error:
            raise ValueError(
                f"{error}: beside `steps` it is the first wrong step. If it is another field, name it, as in "
                "--column correct=label"
            ) from None
        labels = labels_from_index(first_wrong, len(steps), "label")
        # With only 0 and 1, or with -1 only for wrong answers, `label` is more likely a verdict.
        is_index = first_wrong > 1 or (first_wrong == -1 and as_verdict(rest.get("correct")) is not False)
        doubt_the_base(context.doubts, "label", unless=is_index or "final_answer_correct" in rest)
        if "correct" not in rest and "final_answer_correct" in rest:
            rest["correct"] = rest.pop("final_answer_correct")
        return [stepwise_record(rest | {"steps": steps, "label": first_wrong, "labels": labels}, context)]


class Trl(WritableFormat):
    """TRL's stepwise supervision: a `prompt`, the steps under `completions`, and their `labels`."""

    name = "trl"
    keys = ("completions",)

    def matches(self, row: Row, context: Context) -> bool:
        # With no `labels`, `completions` more often holds whole candidates.
        return row.get("completions") is not None and "labels" in row

    def read(self, row: Row, context: Context) -> list[Row]:
        rest = dict(row)
        steps = as_list(rest.pop("completions"), "completions")
        fields = {"steps": steps, "labels": as_list(rest.pop("labels"), "labels")}
        if "prompt" in rest:
            fields["problem"] = rest.pop("prompt")
        return [stepwise_record(set_aside(rest, fields) | fields, context)]

    def write(self, record: Problem, task: Task | None) -> Row:
        record = base.with_observations_in_steps(record)
        steps, labels = labelled_steps(record)
        # TRL adds its separator to each text as it is. So the texts are stripped, as they are when a model scores them.
        prompt = record.problem.strip()
        row = {"prompt": prompt, "completions": [step.strip() for step in steps], "labels": labels}
        rest = other_fields(record.model_copy(update={"problem": prompt}))
        return row | set_aside(rest, row)
