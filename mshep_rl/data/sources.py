"""Where rows come from: a file, a folder, a glob, `hub:NAME[:SUBSET]:SPLIT` or `lab:SPLIT`."""

import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mshep_rl import lab
from mshep_rl.data.appending import is_unfinished
from mshep_rl.data.formats.cells import first_key
from mshep_rl.data.formats.problems import PROBLEM_KEYS
from mshep_rl.data.rows import Rows, arrow_rows, read_rows
from mshep_rl.data.shards import shards_of
from mshep_rl.errors import DataError, Unreachable

logger = logging.getLogger(__name__)

_COLON_OUTSIDE_A_SLICE = re.compile(r":(?![^\[]*\])")


def local_file(source: str) -> Path | None:
    """The file, the folder or the glob that a source names, if it names one."""
    return None if source.startswith(("hub:", "lab:")) else Path(source).expanduser()


def source_rows(source: str, delimiter: str | None = None) -> Rows:
    if path := local_file(source):
        if not path.suffix and len(path.parts) == 2 and not path.parent.exists():
            raise DataError(f"{source}: no such file. For a data set on the hub, write hub:{source}:SPLIT")
        if is_unfinished(path):
            logger.warning("%s is unfinished: the command that writes it is still running, or was interrupted.", path)
        return (row for file in shards_of(path) for row in _unwrapped(read_rows(file, delimiter)))
    kind, _, name = source.partition(":")
    rows = (problem.row() for problem in lab.problems(name)) if kind == "lab" else _hub_rows(name)
    return ((f"{source}, row {number}", row) for number, row in enumerate(rows, 1))


def _unwrapped(rows: Rows) -> Rows:
    """BIG-Bench Hard keeps its rows in one object, under `examples`."""
    for place, row in rows:
        examples = row.get("examples") if isinstance(row, dict) and not first_key(row, PROBLEM_KEYS) else None
        if isinstance(examples, list) and all(isinstance(example, dict) for example in examples):
            yield from ((f"{place}, example {number}", own) for number, own in enumerate(examples, 1))
        else:
            yield place, row


def _hub_rows(name: str) -> Iterator[dict[str, Any]]:
    *dataset, split = _COLON_OUTSIDE_A_SLICE.split(name)
    if len(dataset) not in (1, 2):
        raise DataError(f"hub:{name}: the form is hub:NAME:SPLIT or hub:NAME:SUBSET:SPLIT")
    import datasets

    try:
        loaded = datasets.load_dataset(*dataset, split=split)
    except Exception as error:  # The hub's client raises OSError, ValueError and httpx's errors alike.
        cause = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise Unreachable(
            f"hub:{name} did not load ({cause}). Give a local file in its place; "
            "for a recipe, task.train=FILE task.test=FILE"
        ) from error
    for batch in loaded.with_format("arrow").iter(batch_size=128):
        yield from arrow_rows(batch)
