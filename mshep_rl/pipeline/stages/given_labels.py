"""The stage that takes step labels from a source, in place of sampling and labelling."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import ClassVar

from pydantic import Field

from mshep_rl.data import Columns, Reading, iter_problems, iter_solutions, local_file, write_records
from mshep_rl.data.formats.gold import CALCULATOR_NOTE
from mshep_rl.data.formats.math_shepherd import NUMBERING
from mshep_rl.data.sources import is_readable_twice
from mshep_rl.errors import ConfigError, DataError
from mshep_rl.pipeline.results import LabelMetrics
from mshep_rl.pipeline.stage import Job, Output, Preview, Stage, given
from mshep_rl.pipeline.stages.label import LABELS
from mshep_rl.records import PER_STEP_FIELDS, Solution, wordings

_ANSWER = "The answer is"


class GivenLabelsStage(Stage):
    """Writes labels.jsonl from the given labels, without the solutions to held-out problems."""

    labels: str
    """The source of the labelled solutions."""
    held_out: tuple[Output, ...]
    """The problems on which the reward models will be measured. Solutions to them are dropped."""
    skip_bad_rows: bool
    most_rows: int | None = None
    """The number of rows that are read. None reads all."""
    further_tests: dict[str, str] = Field(default_factory=dict)
    """The sources of further test sets, whose problems are held out too."""

    may_change: ClassVar[tuple[str, ...]] = ("further_tests",)

    @property
    def user_files(self) -> dict[str, list[str]]:
        return given(labels=self.labels)

    def check(self, preview: Preview) -> None:
        path = local_file(self.labels)
        if path and not is_readable_twice(path):
            raise ConfigError(f"given.labels: no such file: {path}")
        next(self._read())

    def size(self, preview: Preview) -> dict[str, int]:
        return {"solutions": sum(1 for _ in self._read())}

    def run(self, job: Job) -> LabelMetrics:
        held_out = wordings(*(row for file in self.held_out for row in job.problems(file)))
        reading = Reading(Columns(), skip_bad_rows=self.skip_bad_rows, answers_as_given=self.task.checker is not None)
        for source in self.further_tests.values():
            held_out |= wordings(*iter_problems(source, reading=reading))
        counts = Counter(solutions=0, steps=0, held_out=0)

        def kept() -> Iterator[Solution]:
            for row in self._read():
                if wordings(row) & held_out:
                    counts["held_out"] += 1
                else:
                    counts.update(solutions=1, steps=len(row.steps))
                    yield row

        write_records(job.out / LABELS, kept())
        return LabelMetrics.model_validate(counts)

    def _read(self) -> Iterator[Solution]:
        reading = Reading(skip_bad_rows=self.skip_bad_rows, answers_as_given=self.task.checker is not None)
        for row in islice(iter_solutions(self.labels, reading=reading), self.most_rows):
            if row.labels is None and not row.too_long:
                raise DataError(f"given.labels: a solution in {self.labels} to {row.problem[:60]!r} has no step labels")
            yield row if self.task.step_rule == "marker" else as_the_policy_writes(row)


def as_the_policy_writes(row: Solution) -> Solution:
    """Returns a row of Math-Shepherd's data without its step numbers and calculator notes, and its answer as a step.

    Otherwise a PRM would be trained on one form of solution, and then score another. Any other row stays as it is.
    """
    is_numbered = bool(row.labels and NUMBERING.match(row.steps[0]))
    has_only_hard_labels = not (row.sources or row.ratings or row.soft_labels)
    if not (is_numbered and has_only_hard_labels):
        return row
    steps = [CALCULATOR_NOTE.sub("", NUMBERING.sub("", step)) or step for step in row.steps]
    work, stated, answer = steps[-1].rpartition(_ANSWER)
    if not work.strip():
        return row.model_copy(update={"steps": steps})
    changes = {"steps": [*steps[:-1], work.rstrip(), stated + answer]}
    for name in PER_STEP_FIELDS:
        values = getattr(row, name)
        if values:  # Both parts of the last step take its value.
            changes[name] = [*values, values[-1]]
    return row.model_copy(update=changes)
