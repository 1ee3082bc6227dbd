"""The interface of a format, and the fields that every format builds in the same way."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple

from mshep_rl.data import limits
from mshep_rl.data.formats import cells, verdicts
from mshep_rl.data.formats.cells import as_list, describe_keys, first_key, is_blank, question_in, without
from mshep_rl.data.formats.choices import with_options
from mshep_rl.data.formats.gold import answer_and_solution, answer_as_given, answer_of_solution, is_placeholder
from mshep_rl.data.options import Columns, Reading
from mshep_rl.records import ANSWER_AS_GIVEN, PER_STEP_FIELDS, TURN_FIELDS, Problem, Row, Solution, problem_id
from mshep_rl.tasks import Task

PROBLEM_KEYS = ("problem", "question", "query", "prompt", "input")
ANSWER_KEYS = ("answer", "final_answer", "gold", "gold_answer", "ground_truth", "gt")
SHARED_KEYS = (*PROBLEM_KEYS, *ANSWER_KEYS, "finish_reason")
"""The keys that are read in a row of any format."""
JUDGEMENT_KEYS = ("correct", "is_correct", "score", "reward", "pred_score", "label", "labels", "step_scores")
"""The keys which show that a reply is a model's attempt, and not a worked solution."""
TAG = "ки"
"""The tag that ends a step in Math-Shepherd's data, and in many data sets that follow it."""

_TAG_AFTER_A_STEP = re.compile(rf" ?(?<![^\W\d]){TAG}(?:\s+|$)")
_TOKEN_LIMIT = re.compile("length|max_(?:output_)?tokens", re.IGNORECASE)
_NO_COLUMNS = Columns()
_SIGNS = {"+": True, "-": False}
_NEVER_NULL = ("cut_off", "too_long", "joined_as_is", "copies", "step_pooling")
_SINGLE_FIELDS = (*_NEVER_NULL, "correct", "answered", "n_rollouts", "score")

Want = Literal["problems", "solutions", "either"]
"""The kind of record that a caller needs. `either` takes a row's solutions if it has any, and else its problem."""
Note = Callable[[str], None]
"""A function that is told of each assumption that reading a row needed, so that the user can be warned."""


class Context(NamedTuple):
    """What a format knows about a row, beside its keys."""

    want: Want
    reading: Reading
    note: Note
    doubts: verdicts.Doubts
    is_record: bool
    """Whether the row is one of our own records, which may still hold the keys of the format that it came from."""


class Format(ABC):
    """One way in which a row holds a problem, and perhaps its solutions."""

    name: str
    keys: tuple[str, ...] = ()
    """The format's own keys. A row may spell them in any letter case, and with spaces or hyphens."""
    expects_gold = False
    """Whether the user is warned of a file of solutions that has no gold answers at all."""
    warns_of_one_step = False
    """Whether the user is warned if the step rule leaves most of the responses uncut."""

    @abstractmethod
    def matches(self, row: Row, context: Context) -> bool:
        """Says whether the row is in this format, given that it is in none that comes earlier in the table."""

    @abstractmethod
    def read(self, row: Row, context: Context) -> list[Row]:
        """Returns the fields of the row's one problem, or of each of its solutions, as `context.want` asks."""


class WritableFormat(Format):
    """A format that `mshep convert --to` offers."""

    prompts_only = False
    """Whether the format holds no solutions, so that each problem is written once, and needs its gold answer."""

    @abstractmethod
    def write(self, record: Problem, task: Task | None) -> Row:
        """Returns a record as a row. Its other fields go along, so that reading the row gives the record back."""


# A problem's fields.


def with_problem(row: Row, *, is_record: bool = False) -> Row:
    """Returns the row led by `id`, `problem` and `answer`. In a record, only `answer` can hold the gold answer."""
    rest = dict(row)
    problem = question_in(rest.pop(first_key(rest, PROBLEM_KEYS) or "problem", None))
    if not isinstance(problem, str) or not problem.strip():
        raise no_problem_error(row)
    limits.check(len(problem), limits.TEXT_SIZE, "the problem", "characters")
    if not is_record and is_blank(rest.get("solution")):
        rest.pop("solution", None)

    answer_key = None if is_record else first_key(rest, ANSWER_KEYS)
    stored = rest.pop(answer_key or "answer", None)
    rest.pop("answer", None)
    rest.pop("problem", None)
    is_sampled = is_record and "cut_off" in rest  # It keeps the text that the model saw.
    if not is_sampled:
        _refuse_misplaced(problem, stored, row)
        _refuse_number(problem, [rest.get(key) for key in PROBLEM_KEYS] if is_record else rest.values(), row)
    if rest.get(ANSWER_AS_GIVEN):
        answer = answer_as_given(stored)
    else:
        answer, worked = answer_and_solution(stored, saved_by_us=is_record and "steps" in rest)
        if worked:
            rest.setdefault("solution", worked)
        elif answer is None and not re.search("proof|证明", str(stored).lower()):  # A proof's box is no answer.
            is_judged = first_key(rest, ("correct", "is_correct")) and not first_key(row, ("steps", "response"))
            answer = None if is_judged else answer_of_solution(rest.get("solution"))
    if not is_sampled:
        problem, answer = with_options(problem, answer, stored, rest)
    given_id = rest.pop("id", None)
    return {"id": _id(given_id, problem), "problem": problem, "answer": answer, **rest}


def _refuse_misplaced(problem: str, stored: object, row: Row) -> None:
    """Refuses a problem or a gold answer whose value does not fit the name of its column."""
    cells.refuse_spoilt(problem, "problem")
    if ANSWER_AS_GIVEN in row or not is_placeholder(stored):
        cells.refuse_spoilt(stored, "answer")
    if cells.TOTAL.fullmatch(problem.strip()):
        raise ValueError(f"the problem is {problem!r}, so this is a row of totals: delete it")


def _refuse_number(problem: str, other_cells: Iterable[object], row: Row) -> None:
    """Refuses a problem's number in place of its text. With no other text, it is a problem, as in a test of primes."""
    has_other_text = any(isinstance(cell, str) and " " in cell.strip() for cell in other_cells)
    if has_other_text and ANSWER_AS_GIVEN not in row and re.fullmatch(r"-?[\d.]+", problem.strip()):
        raise ValueError(f"the problem is only a number, {problem:.60}, so there is {no_problem_error(row)}")


def no_problem_error(row: Row) -> ValueError:
    return ValueError(
        f"no text under `problem`, `question`, `query`, `prompt` or `input` ({describe_keys(row)}). "
        "Name another column with --column problem=NAME, or in a recipe data.columns.problem=NAME"
    )


def _id(given: object, problem: str) -> str:
    # pandas marks a gap with NaN, which would put all such rows in one group.
    if given in (None, "") or (isinstance(given, float) and math.isnan(given)):
        return problem_id(problem)
    if isinstance(given, float) and given.is_integer():
        return str(int(given))
    return str(given)


# A solution's fields.


def stepwise_record(row: Row, context: Context) -> Row:
    """Returns the fields of the one record in a row that has `steps`."""
    record = with_problem(row, is_record=context.is_record)
    if is_placeholder(record["answer"]) and ANSWER_AS_GIVEN not in record:
        context.note(
            "the gold answer looks like a placeholder, but is kept, since the solution may have been graded by it"
        )
    if context.want == "problems":
        return record
    return with_steps(record if context.is_record else normalize_source_fields(record), context)


def normalize_source_fields(row: Row) -> Row:
    """Translates a source's own marks on a solution: that it did not finish, and the tags that end its steps."""
    record = dict(row)
    if _TOKEN_LIMIT.search(f"{record.get('finish_reason')} {record.get('finish_reasons')}"):
        record["cut_off"] = True
    elif record.get("is_reasoning_complete") is False:
        record["answered"] = False
        record.setdefault("correct", False)
    steps = record.get("steps")
    if isinstance(steps, list) and steps and all(map(ends_in_a_tag, steps)):
        record["steps"] = [step.rstrip().removesuffix(TAG).rstrip() for step in steps]
    return record


def with_steps(row: Row, context: Context) -> Row:
    """Returns the row with its steps, labels and scores in the types that `Solution` takes."""
    record = dict(row)
    try:
        steps = record["steps"] = as_list(record["steps"], "steps")
    except ValueError as error:
        raise ValueError(f"{error}. To have a text cut into steps, name it with --column response=NAME") from None
    limits.check(len(steps), limits.STEPS, "the solution", "steps")
    size = sum(len(step) for step in steps if isinstance(step, str))
    limits.check(size, limits.TEXT_SIZE, "the solution", "characters")
    columns = context.reading.columns or _NO_COLUMNS
    if not (context.is_record and has_been_through_a_stage(record)) or not is_blank(record.get("labels")):
        record = verdicts.with_first_error(record, columns, context.doubts)
    is_our_score = context.is_record and isinstance(record.get("score"), float | None)
    if not (columns.score or is_our_score):
        record = verdicts.with_scores_apart(record, context.doubts)
    if not context.is_record and verdicts.is_stale(record, columns, context.doubts):
        context.note("`correct` contradicts the answers, and is set aside. To keep it: --column correct=correct")
        record["source_correct"] = record.pop("correct")
    for name in (*PER_STEP_FIELDS, *_SINGLE_FIELDS):
        if name not in record or (record[name] is None and name not in _NEVER_NULL):
            continue
        if is_blank(record[name]):  # An empty cell stands for the field's default.
            del record[name]
        elif name in PER_STEP_FIELDS:
            record[name] = as_list(record[name], name)
        elif name == "correct" and columns.correct and cells.as_number(record[name]) == -1:
            record[name] = False
        elif isinstance(record[name], str):
            value = cells.as_number(record[name]) if name in ("score", "copies") else verdicts.as_verdict(record[name])
            record[name] = record[name].strip() if value is None or name == "n_rollouts" else value
    if record.get("labels"):
        record["labels"] = [_SIGNS.get(label, label) if isinstance(label, str) else label for label in record["labels"]]
    return record


def has_been_through_a_stage(record: Row) -> bool:
    """Says whether a record's source keys may describe another solution, which a stage has replaced."""
    return any(key in record for key in ("labels", "too_long", "cut_off", "step_scores", "score"))


def between_tags(text: str) -> list[str]:
    """Returns the text before each tag. The first holds the question too, if there is one."""
    *pieces, rest = _TAG_AFTER_A_STEP.split(text)
    if rest.strip():
        raise ValueError(f"the text does not end in the tag {TAG}, so its last step has no label")
    return pieces


def ends_in_a_tag(text: object) -> bool:
    return isinstance(text, str) and bool(_TAG_AFTER_A_STEP.search(text.rstrip()[-len(TAG) - 1 :]))


# The fields of a record that is written in another format.


def with_observations_in_steps(record: Problem) -> Problem:
    """Returns an episode as the plain solution that a scorer reads, for a format that has no turns.

    Its own fields are set aside, since a reader would otherwise put the observations into the steps a second time.
    """
    if not (isinstance(record, Solution) and record.is_episode):
        return record
    problem, steps = record.for_scorer()
    row = cells.set_aside(record.row(), {*TURN_FIELDS, "first_observation"})
    return Solution.model_validate(row | {"problem": problem, "steps": steps})


def labelled_steps(record: Problem) -> tuple[list[str], list[bool]]:
    """Returns a record's steps and their labels, for a format that cannot do without them."""
    if not isinstance(record, Solution) or record.labels is None:
        raise ValueError("this format needs steps with `labels`: run `mshep label` first, or name them with --column")
    return record.steps, record.labels


def other_fields(record: Problem) -> Row:
    """Returns the fields that go along with a format's own.

    Those that reading would make anew are left out, so that a file that was read in that format comes back as it was.
    """
    # Steps are written stripped, so `joined_as_is` would run their words together.
    row = without(record.row(), "problem", "steps", "joined_as_is", "labels")
    if record.id == problem_id(record.problem):
        del row["id"]
    if record.answer is None:
        del row["answer"]
    return row
