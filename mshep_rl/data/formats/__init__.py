"""The table of formats in which problems and solutions are published. A row's format is recognised by its keys.

To add a format, subclass `base.Format`, or `WritableFormat` if `mshep convert` should offer it, and add it to
`FORMATS`. Every function in this package raises ValueError for a bad row, and the reader adds the row's place.
"""

from mshep_rl.config.yaml_text import eaten_backslash
from mshep_rl.data.formats import base, dialects
from mshep_rl.data.formats.base import Context, Format, Note, Want, WritableFormat
from mshep_rl.data.formats.cells import (
    apply_columns,
    first_key,
    is_blank,
    normalize_keys,
    set_aside,
    usual_spelling,
    without,
)
from mshep_rl.data.formats.gold import answer_in
from mshep_rl.data.formats.gold_column import ATTEMPT_KEYS, GOLD_HOLDERS, names_gold, with_one_gold
from mshep_rl.data.formats.math_shepherd import MathShepherd
from mshep_rl.data.formats.responses import Gsm8kSolutions, MetaMathQa, OpenRlhf, Pool, Problems, Responses
from mshep_rl.data.formats.stepwise import ProcessBench, Records, Trl
from mshep_rl.data.formats.trees import OmegaPrm, Prm800k
from mshep_rl.data.formats.verdicts import Doubts
from mshep_rl.data.options import Reading
from mshep_rl.records import ANSWER_AS_GIVEN, START_FIELDS, Row, Solution, problem_id

_RECORDS = Records()
_EXPORTS = (Trl(), MathShepherd())  # Only `mshep convert` writes an `answer` in these, so it is the gold one.

FORMATS: tuple[Format, ...] = (
    ProcessBench(),
    _RECORDS,
    Prm800k(),
    *_EXPORTS,
    OmegaPrm(),
    Pool(),
    MetaMathQa(),
    Responses(),
    Gsm8kSolutions(),
    OpenRlhf(),
    Problems(),
)
"""The first format that matches a row reads it, so a special case stands before a general one. The last takes any."""

WRITABLE_FORMATS = {each.name: each for each in FORMATS if isinstance(each, WritableFormat)}
_RECORD_KEYS = frozenset(Solution.model_fields)
KNOWN_KEYS = _RECORD_KEYS.union(base.SHARED_KEYS, dialects.KEYS, *(each.keys for each in FORMATS))


def to_record(row: object, reading: Reading) -> Row:
    """Returns the fields of the problem in a row of any format."""
    _, records = to_records(row, "problems", reading, note=lambda _: None, doubts={})
    return records[0]


def to_records(row: object, want: Want, reading: Reading, note: Note, doubts: Doubts) -> tuple[Format, list[Row]]:
    """Recognises a row's format, and returns it with the fields of its problem, or of each of its solutions."""
    if not isinstance(row, dict):
        raise ValueError(f"a row must be a JSON object, not {type(row).__name__}")
    row = _apply_options(row, reading, note)
    answer_is_named = bool(reading.columns and reading.columns.answer)
    is_record = _is_record(row, want) and not answer_is_named
    context = Context(want, reading, note, doubts, is_record)

    if context.is_record:
        # A record keeps its source's other keys, which must not be taken for that source's format a second time.
        row = normalize_keys(row, _RECORD_KEYS)
        if first_key(row, ATTEMPT_KEYS) and "cut_off" not in row and ANSWER_AS_GIVEN not in row:
            with_one_gold(without(row, "solution", *GOLD_HOLDERS))  # Not sampled here, it may only look like a record.
        if want == "problems":
            return _RECORDS, _with_starts([base.with_problem(row, is_record=True)], row, reading)
    else:
        row = dialects.to_usual_keys(normalize_keys(row, KNOWN_KEYS))

    _check_problem(row, note)
    if not (context.is_record or answer_is_named or any(each.matches(row, context) for each in _EXPORTS)):
        row = with_one_gold(row)
    matching = next(each for each in FORMATS if each.matches(row, context))
    return matching, _with_starts(matching.read(row, context), row, reading)


def _with_starts(records: list[Row], row: Row, reading: Reading) -> list[Row]:
    """Gives a row's records what an environment needs of it.

    A label that is not text stays as it is, as in OpenRLHF, though a gold answer becomes text. And many rows may share
    a prompt such as `Guess my number`, so an id that the row does not give comes from its label and its seed too.
    """
    if not reading.for_an_environment:
        return records
    label = row.get("label", row.get(first_key(row, base.ANSWER_KEYS) or "answer"))
    for record in records:
        if not isinstance(label, str | None):
            record["label"] = label
        start = [record.get(key) for key in ("answer", *START_FIELDS)]
        if is_blank(row.get("id")) and any(value is not None for value in start):
            record["id"] = problem_id(record["problem"] + repr(start))
    return records


def _apply_options(row: Row, reading: Reading, note: Note) -> Row:
    """Moves the columns that the user has named, and marks the gold answer if it is to be kept as given."""
    if reading.columns:
        row = apply_columns(row, reading.columns)
        if reading.columns.answer and not reading.answers_as_given:  # The next reader then need not ask again.
            row = set_aside(row, {usual_spelling(key) for key in row if names_gold(key)} - {"answer"})
    if not reading.answers_as_given:
        return row
    if _answer_was_extracted(row):
        note(
            "the gold answer looks as if the rules of maths took it out of a longer one, which the checker then "
            "cannot see: give the task to whatever first reads the data"
        )
    return row | {ANSWER_AS_GIVEN: True}


def _answer_was_extracted(row: Row) -> bool:
    """Says whether an earlier reading took this record's answer out of the text that is now its `solution`."""
    if ANSWER_AS_GIVEN in row or "id" not in row or not isinstance(row.get("solution"), str):
        return False
    return row.get("answer") is not None and answer_in(row["solution"]) == row["answer"]


def _is_record(row: Row, want: Want) -> bool:
    """Says whether the row has every field that the wanted kind of record must have."""
    is_problem = isinstance(row.get("id"), str) and "problem" in row and "answer" in row
    return is_problem and (want == "problems" or "steps" in row)


def _check_problem(row: Row, note: Note) -> None:
    """Refuses a row that has no problem, and notes a problem whose LaTeX has lost a backslash."""
    key = first_key(row, base.PROBLEM_KEYS)
    if key is None:
        raise base.no_problem_error(row)
    if isinstance(row[key], str) and (cause := eaten_backslash(row[key])):
        note(f"the problem holds {cause}")
