"""Reads the problems and solutions that a Python program passes: a source's name, records or dicts."""

import logging
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from mshep_rl.data.formats import Want, to_records
from mshep_rl.data.options import Reading
from mshep_rl.data.readers import read_problems, read_solutions
from mshep_rl.errors import DataError
from mshep_rl.records import Problem, Record, Solution

logger = logging.getLogger(__name__)

Rows = str | Path | Iterable[Problem | Mapping[str, Any]]
"""A source such as a file, or records, or dicts in any format that the readers know."""


def problems_from(rows: Rows, reading: Reading) -> list[Problem]:
    if isinstance(rows, str | Path):
        return read_problems(rows, reading=reading)
    return _converted(rows, Problem, "problems", reading)


def solutions_from(rows: Rows, reading: Reading) -> list[Solution]:
    if isinstance(rows, str | Path):
        return read_solutions(rows, reading=reading)
    return _converted(rows, Solution, "solutions", reading)


def _converted(
    rows: Iterable[Problem | Mapping[str, Any]], kind: type[Record], want: Want, reading: Reading
) -> list[Record]:
    records: list[Record] = []
    notes: list[str] = []
    for number, row in enumerate(rows, 1):
        if isinstance(row, kind) and not reading.answers_as_given:
            records.append(row)
            continue
        try:
            _, fields = to_records(row.row() if isinstance(row, Problem) else dict(row), want, reading, notes.append)
            records += map(kind.model_validate, fields)
        except (TypeError, ValueError) as error:
            raise DataError(f"row {number}: {error}") from None
    for note in dict.fromkeys(notes):
        logger.warning("In some rows, %s.", note)
    return records
