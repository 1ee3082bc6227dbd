"""The options with which a user says how to read a source, where its keys do not say enough."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated, Literal

from pydantic import StringConstraints

from mshep_rl import config
from mshep_rl.tasks import Task

_Name = Annotated[str, StringConstraints(min_length=1)] | None


class Columns(config.Config):
    """For each field, the column that holds it. `a.b` reaches inside an object."""

    id: _Name = None
    """The problem's id. Rows with one id are candidates for one problem."""
    problem: _Name = None
    """The problem's text."""
    options: _Name = None
    """A multiple-choice question's options, which are added to its text."""
    answer: _Name = None
    """The gold answer, or a worked solution that ends in it."""
    solution: _Name = None
    """A reference solution, to fine-tune on."""
    response: _Name = None
    """A model's solution as one text, or a list of such candidates. It is cut into steps."""
    steps: _Name = None
    """A solution's steps, as a list."""
    labels: _Name = None
    """One label a step; or one whole number, the index of the first wrong step, counted from 0, and -1 for none."""
    first_error_from_0: _Name = None
    """The first wrong step, counted from 0. An empty cell, `N/A` or -1 means none."""
    first_error_from_1: _Name = None
    """The same, counted from 1."""
    correct: _Name = None
    """Whether the solution's final answer is right."""
    score: _Name = None
    """The solution's score."""
    step_scores: _Name = None
    """One score a step."""


@dataclass(frozen=True)
class Reading:
    """The options for reading one source."""

    columns: Columns | None = None
    """The columns that hold the fields. None recognises them by their names."""
    split: Callable[[str], list[str]] | None = None
    """The function that cuts a response which comes as one text. None takes the format's own rule."""
    neutral: Literal["good", "bad"] = "good"
    """The label for PRM800K's rating 0: a step that is not wrong, but makes no progress."""
    delimiter: str | None = None
    """The character between a table's cells. None finds it from the header."""
    skip_bad_rows: bool = False
    """Whether a bad row is reported and skipped, and does not stop the reading."""
    answers_as_given: bool = False
    """Whether each gold answer is kept as the file has it, for a checker. A row may then have none."""
    for_an_environment: bool = False
    """Whether a row keeps all that an episode starts from, and is a problem of its own if any of that differs."""

    def for_task(self, task: Task | None) -> "Reading":
        """Returns these options with the task's step rule, and with the gold answers that its checker expects."""
        if task is None:
            return self
        return replace(
            self, split=task.split, answers_as_given=task.has_own_grader, for_an_environment=bool(task.environment)
        )
