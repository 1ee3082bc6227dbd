"""Reads a source: a file, `hub:NAME[:SUBSET]:SPLIT` or `lab:SPLIT`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from mshep_rl import lab
from mshep_rl.config import explain
from mshep_rl.data.files import read_rows
from mshep_rl.data.formats import to_record
from mshep_rl.errors import DataError
from mshep_rl.records import Problem, Record, Solution


def local_file(source: str) -> Path | None:
    """The file that a source names, if it names one."""
    return None if source.startswith(("hub:", "lab:")) else Path(source).expanduser()


def read_problems(source: str | Path, *, need_answers: bool = False) -> list[Problem]:
    return _read(Problem, str(source), need_answers)


def read_solutions(source: str | Path, *, need_answers: bool = False) -> list[Solution]:
    return _read(Solution, str(source), need_answers)


def _read(kind: type[Record], source: str, need_answers: bool) -> list[Record]:
    records = []
    problems: dict[str, str] = {}
    for place, row in _rows(source):
        try:
            record = kind.model_validate(to_record(row))
        except ValidationError as error:
            raise DataError(f"{place}: {explain(error, kind)}") from None
        except ValueError as error:
            raise DataError(f"{place}: {error}") from None
        if need_answers and record.answer is None:
            raise DataError(f"{place}: the gold answer is missing or empty")
        if problems.setdefault(record.id, record.problem) != record.problem:
            raise DataError(f"{place}: an earlier row uses the id {record.id} for another problem")
        records.append(record)
    if not records:
        raise DataError(f"{source} has no rows")
    return records


def _rows(source: str) -> Iterator[tuple[str, Any]]:
    if path := local_file(source):
        return read_rows(path)
    kind, _, name = source.partition(":")
    rows = (problem.row() for problem in lab.problems(name)) if kind == "lab" else _hub_rows(name)
    return ((f"{source}, row {number}", row) for number, row in enumerate(rows, 1))


def _hub_rows(name: str) -> Any:
    import datasets

    *dataset, split = name.split(":")
    if len(dataset) not in (1, 2):
        raise DataError(f"hub:{name}: the form is hub:NAME:SPLIT or hub:NAME:SUBSET:SPLIT")
    try:
        return datasets.load_dataset(*dataset, split=split)
    except Exception as error:  # The hub's client raises OSError, ValueError and httpx's errors alike.
        raise DataError(
            f"hub:{name} did not load ({str(error).strip().splitlines()[0]}). Give a local file in its place; "
            "for a recipe, task.train=FILE task.test=FILE"
        ) from error
