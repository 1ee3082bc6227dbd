"""Sources of rows: a file, a folder of shards, a glob, `hub:NAME[:SUBSET]:SPLIT` or `lab:SPLIT`."""

import glob
import json
import logging
import re
from collections.abc import Iterator
from pathlib import Path

from mshep_rl import lab
from mshep_rl.data.digests import visible_files
from mshep_rl.data.formats.cells import first_key
from mshep_rl.data.formats.fields import PROBLEM_KEYS
from mshep_rl.data.journal import is_unfinished
from mshep_rl.data.rows import Rows, arrow_rows, format_suffix, read_rows
from mshep_rl.errors import DataError, Unreachable
from mshep_rl.records import Row

logger = logging.getLogger(__name__)

_COLON_OUTSIDE_A_SLICE = re.compile(r":(?![^\[]*\])")
_SUFFIXES = (".jsonl", ".json", ".parquet", ".pq", ".arrow", ".csv", ".tsv")
_NOT_DATA = ("dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json")
_SPLIT = re.compile(r"(?<![a-z])(train|test|val|dev|eval)(?:ing|id|idation|uation)?(?:set|data)?(?![a-z])")


def source_rows(source: str, delimiter: str | None = None) -> Rows:
    """Yields each row of a source, with its place. `delimiter` reads its files as tables."""
    path = local_file(source)
    if path is None:
        kind, _, name = source.partition(":")
        rows = (problem.row() for problem in lab.problems(name)) if kind == "lab" else _hub_rows(name)
        return ((f"{source}, row {number}", row) for number, row in enumerate(rows, 1))
    if not path.suffix and len(path.parts) == 2 and not path.parent.exists():
        raise DataError(f"{source}: no such file. For a data set on the hub, write hub:{source}:SPLIT")
    if is_unfinished(path):
        logger.warning("%s is unfinished: the command that writes it is still running, or was interrupted.", path)
    return (row for file in _shards(path) for row in _unwrap_examples(read_rows(file, delimiter)))


def local_file(source: str) -> Path | None:
    """Returns the file, the folder or the glob that a source names, or None for the hub and the lab."""
    return None if source.startswith(("hub:", "lab:")) else Path(source).expanduser()


def files_under(path: Path) -> list[Path]:
    """Returns every file that exists and could be one of the source's, with numbered shards in their order."""
    if path.is_dir():
        files = [
            file for file in visible_files(path) if format_suffix(file) in _SUFFIXES and file.name not in _NOT_DATA
        ]
    elif path.exists():
        return [path]
    else:
        files = [file for file in map(Path, glob.glob(str(path), recursive=True)) if file.is_file()]  # noqa: PTH207
    return sorted(files, key=lambda file: re.sub(r"\d+", lambda number: number[0].zfill(20), str(file)))


def is_readable_twice(path: Path) -> bool:
    """Says whether the source exists, and is not a pipe."""
    return path.is_dir() or any(file.is_file() for file in files_under(path))


def _shards(path: Path) -> list[Path]:
    """Returns the files to read, in order."""
    if path.is_dir():
        return _shards_in_folder(path)
    if path.exists():
        return [path]
    files = files_under(path)
    if not files:
        return [path]  # Opening it gives the error.
    missing = _missing_shards(files)
    if missing:  # This is only a warning, since a glob may be meant to take only some.
        logger.warning("%s.", missing)
    return files


def _shards_in_folder(folder: Path) -> list[Path]:
    """Returns a folder's data files. It must hold one split in one format, so that no other is mixed in."""
    state = folder / "state.json"
    if state.is_file():  # `save_to_disk` wrote the folder, and the Arrow files that it does not list are caches.
        try:
            return [folder / entry["filename"] for entry in json.loads(state.read_bytes())["_data_files"]]
        except (ValueError, KeyError, TypeError):
            raise DataError(f"{state} does not list the data files, as `save_to_disk` does") from None
    files = files_under(folder)
    if not files:
        raise DataError(f"{folder} is a folder with no data file ({', '.join(_SUFFIXES)})")
    saved_splits = [file.parent for file in sorted(folder.glob("*/state.json"))]
    if len(saved_splits) == 1:
        return _shards_in_folder(saved_splits[0])
    sets = saved_splits or _one_file_of_each_set(folder, files)
    if len(sets) > 1:
        raise DataError(
            f"{folder} holds more than one split, subset or format, such as {sets[0]} and {sets[1]}. "
            f"Name one of its folders, or give a glob in quotes, such as '{folder}/**/train*'"
        )
    missing = _missing_shards(files)
    if missing:
        raise DataError(missing)
    return files


def _one_file_of_each_set(folder: Path, files: list[Path]) -> list[Path]:
    """Returns one file of each subset, split or format that the names of a folder's files show."""
    namesakes = [file for file in files if file.name == files[0].name]
    if len(namesakes) > 1:  # The hub gives each subset a folder, and the files in them the same names.
        return namesakes
    by_kind = {(format_suffix(file), *_SPLIT.findall(str(file.relative_to(folder)).lower())): file for file in files}
    return list(by_kind.values())


def _missing_shards(files: list[Path]) -> str | None:
    """Returns a message if there are fewer shards than their names count, as after a download that was cut short."""
    total = re.search(r"\d-of-(\d+)", files[0].name)
    if total and len(files) < int(total[1]):
        return f"{files[0].parent} gives only {len(files)} of its {int(total[1])} shards"
    return None


def _unwrap_examples(rows: Rows) -> Rows:
    """Yields the rows, with those that one object holds under `examples`, as in BIG-Bench Hard, in its place."""
    for place, row in rows:
        examples = row.get("examples") if isinstance(row, dict) and not first_key(row, PROBLEM_KEYS) else None
        if isinstance(examples, list) and all(isinstance(example, dict) for example in examples):
            yield from ((f"{place}, example {number}", own) for number, own in enumerate(examples, 1))
        else:
            yield place, row


def _hub_rows(name: str) -> Iterator[Row]:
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
