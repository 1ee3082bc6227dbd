"""The rows of a source, which is a file, a folder of shards, a glob, `hub:NAME[:SUBSET]:SPLIT`, `lab:SPLIT` or seeds.

The first half finds a source's files, and the second parses JSON Lines, JSON, Parquet and Arrow. `tables` has the rest.
"""

import codecs
import glob
import gzip
import io
import json
import logging
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, TYPE_CHECKING

from mshep_rl import lab
from mshep_rl.data import limits
from mshep_rl.data.files import visible_files
from mshep_rl.data.formats.base import PROBLEM_KEYS
from mshep_rl.data.formats.cells import first_key, unique_keys
from mshep_rl.data.journal import is_unfinished
from mshep_rl.data.options import Reading
from mshep_rl.data.seeds import SEEDS, seed_row, seeds_in
from mshep_rl.data.tables import Rows, csv_rows, workbook_rows
from mshep_rl.errors import DataError, Unreachable
from mshep_rl.records import ANSWER_AS_GIVEN, Problem, Row

if TYPE_CHECKING:
    from pyarrow import RecordBatch, Table

logger = logging.getLogger(__name__)

_BATCH_ROWS = 128
_COLON_OUTSIDE_A_SLICE = re.compile(r":(?![^\[]*\])")
_SUFFIXES = (".jsonl", ".json", ".parquet", ".pq", ".arrow", ".csv", ".tsv")
_NOT_DATA = ("dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json")
_SPLIT = re.compile(r"(?<![a-z])(train|test|val|dev|eval)(?:ing|id|idation|uation)?(?:set|data)?(?![a-z])")


def source_rows(source: str | Path | Iterable[Problem | Mapping[str, object]], reading: Reading) -> Rows:
    """Yields each row of a source, or of those that a Python program passes, with its place."""
    if not isinstance(source, str | Path):
        dicts = (row.row() if isinstance(row, Problem) else row for row in source)
        return _numbered("the rows", (dict(row) if isinstance(row, Mapping) else row for row in dicts))
    source = str(source)
    path = local_file(source)
    if path is None:
        kind, _, name = source.partition(":")
        if kind == "seeds":
            return _numbered(source, map(seed_row, seeds_in(source)))
        if kind == "hub":
            return _numbered(source, _hub_rows(name))
        # The lab's gold answers were never taken out of a longer text, though they look it.
        as_given = {ANSWER_AS_GIVEN: True} if reading.answers_as_given else {}
        return _numbered(source, (problem.row() | as_given for problem in lab.problems(name)))
    if not path.suffix and len(path.parts) == 2 and not path.parent.exists():
        raise DataError(f"{source}: no such file. For a data set on the hub, write hub:{source}:SPLIT")
    if is_unfinished(path):
        logger.warning("%s is unfinished: the command that writes it is still running, or was interrupted.", path)
    return (row for file in _shards(path) for row in _unwrap_examples(read_rows(file, reading)))


def local_file(source: str) -> Path | None:
    """Returns the file, the folder or the glob that a source names, or None for the hub, the lab and seeds."""
    return None if source.startswith(("hub:", "lab:", SEEDS)) else Path(source).expanduser()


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
    if path.is_dir():
        return _shards_in_folder(path)
    files = files_under(path)
    if path.exists() or not files:  # Opening a path that does not exist gives the error.
        return [path]
    if missing := _missing_shards(files):  # This is only a warning, since a glob may be meant to take only some.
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
    if missing := _missing_shards(files):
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


def _numbered(source: str | Path, rows: Iterable[object]) -> Rows:
    return ((f"{source}, row {number}", row) for number, row in enumerate(rows, 1))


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
    for batch in loaded.with_format("arrow").iter(batch_size=_BATCH_ROWS):
        yield from _arrow_rows(batch)


# Parsing one file.

DELIMITERS = {".csv": ",", ".tsv": "\t"}
PARQUET = (".parquet", ".pq")
_OPENS_JSON = re.compile(r"\s*(\[\s*)?\{")
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
"""The endings of workbooks. The last two are only refused as such."""


def format_suffix(path: Path) -> str:
    """Returns the ending that names a file's format, which comes before any `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_rows(path: Path, reading: Reading | None = None) -> Rows:
    """Yields a file's rows. Its name's ending says what kind of file it is, and an unknown one means JSON."""
    suffix = format_suffix(path)
    try:
        if suffix in PARQUET:
            yield from _numbered(path, _parquet_rows(path))
        elif suffix == ".arrow":
            yield from _numbered(path, _arrow_file_rows(path))
        elif suffix in WORKBOOKS:
            yield from workbook_rows(path, reading or Reading())
        else:
            yield from _text_rows(path, suffix, reading)
    except (OSError, EOFError, zlib.error, UnicodeDecodeError) as error:
        raise DataError(f"{path}: {getattr(error, 'strerror', None) or error}") from error


def _text_rows(path: Path, suffix: str, reading: Reading | None) -> Rows:
    """Yields the rows of a table or of JSON. With no `reading` the file is for OpenRLHF, which takes no UTF-16."""
    with gzip.GzipFile(path) if path.name.lower().endswith(".gz") else path.open("rb") as binary:
        head = binary.peek(1)
        encoding = "utf-16" if reading and head.startswith((codecs.BOM_LE, codecs.BOM_BE)) else "utf-8-sig"
        # Bytes that are not UTF-8 are let through here, so that `_check_line` can refuse them by their line.
        with io.TextIOWrapper(binary, encoding, errors="surrogateescape") as file:
            is_text = suffix == ".txt" and not _OPENS_JSON.match(head.decode(encoding, errors="ignore"))
            if is_text or suffix in DELIMITERS or (reading and reading.delimiter):
                lines = (_check_line(line, path, number, limits.ROW_SIZE) for number, line in _lines(file))
                yield from csv_rows(lines, path, reading)
            else:
                yield from _json_rows(file, path, suffix)


def _lines(file: IO[str]) -> Iterator[tuple[int, str]]:
    """Yields each line with its number. Of a line past the limit, only enough is read to refuse it."""
    return enumerate(iter(lambda: file.readline(limits.ROW_SIZE + 1), ""), 1)


def _check_line(text: str, path: Path, number: int, limit: int, what: str = "the row") -> str:
    """Returns the text, and raises DataError if it is too long or was not UTF-8."""
    try:
        limits.check(len(text), limit, what, "characters")
        if not text.isascii():
            text.encode()
    except UnicodeError as error:
        number += text.count("\n", 0, getattr(error, "start", 0))
        raise DataError(f"{path}, line {number}: not UTF-8 text; save the file as UTF-8") from None
    except ValueError as error:
        raise DataError(f"{path}, line {number}: {error}") from None
    return text.removeprefix("\ufeff")  # Files that were joined end to end each bring their byte-order mark.


def _json_rows(file: IO[str], path: Path, suffix: str) -> Rows:
    first = True
    for number, line in _lines(file):
        if not line.strip():
            continue
        if first and _opens_a_document(line.strip(), suffix):
            yield from _document_rows(line, file, path, number)
            return
        first = False
        text = _check_line(line, path, number, limits.ROW_SIZE).strip()
        if text:
            try:
                row = _DECODER.decode(text)
            except (ValueError, RecursionError) as error:
                row = ValueError(_explain_json_error(error))
            yield f"{path}, line {number}", row


def _opens_a_document(line: str, suffix: str) -> bool:
    """Says whether a file's first line opens one JSON document, and is not a row of JSON Lines."""
    is_open_object = line == "{" or (suffix == ".json" and line.startswith("{") and not line.endswith("}"))
    return is_open_object or line.startswith("[")


def _document_rows(start: str, file: IO[str], path: Path, number: int) -> Rows:
    """Yields the rows of a JSON document, which is a list of rows or one row. Its first line is `start`."""
    what = "a JSON file, unlike JSON Lines, is read whole, and this one"
    if path.stat().st_size > limits.JSON_SIZE:
        raise DataError(f"{path}: {what} is past the limit of {limits.JSON_SIZE:,} bytes")
    text = _check_line(start + file.read(limits.JSON_SIZE), path, number, limits.JSON_SIZE, what)
    try:
        document = _DECODER.decode(text)
    except (ValueError, RecursionError) as error:
        place = f"{path}, line {number + error.lineno - 1}" if isinstance(error, json.JSONDecodeError) else path
        raise DataError(f"{place}: {_explain_json_error(error)}") from None
    del text
    yield from _numbered(path, document if isinstance(document, list) else [document])


def _explain_json_error(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"not JSON Lines or a JSON list ({error.msg.removesuffix(' at')} at column {error.colno})"
    return "the JSON is nested too deeply" if isinstance(error, RecursionError) else str(error)


_DECODER = json.JSONDecoder(object_pairs_hook=unique_keys)


def _parquet_rows(path: Path) -> Iterator[Row]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    number = 0
    try:
        # With a buffer, a row group is read page by page. Many files are a single group.
        with path.open("rb") as file, pq.ParquetFile(file, buffer_size=2**20, pre_buffer=False) as table:
            unique_keys([(name, None) for name in table.schema_arrow.names])
            for batch in table.iter_batches(_BATCH_ROWS, use_threads=False):
                if batch.nbytes > limits.ROW_SIZE:
                    for index in range(len(batch)):
                        size = batch.slice(index, 1).nbytes
                        limits.check(size, limits.ROW_SIZE, f"row {number + index + 1}", "bytes")
                yield from _arrow_rows(batch)
                number += len(batch)
    except pa.ArrowException as error:
        place = f"{path}, after row {number}" if number else path
        raise DataError(f"{place}: not valid Parquet ({error})") from None
    except ValueError as error:
        raise DataError(f"{path}: {error}") from None


def _arrow_file_rows(path: Path) -> Iterator[Row]:
    """Yields the rows of a file in Arrow's streaming format, which `datasets` saves."""
    import pyarrow as pa

    try:
        with pa.memory_map(str(path)) as file:
            for batch in pa.ipc.open_stream(file):
                yield from _arrow_rows(batch)
    except pa.ArrowException as error:
        raise DataError(f"{path}: not valid Arrow, as `save_to_disk` writes it ({error})") from None


def _arrow_rows(batch: "RecordBatch | Table") -> list[Row]:
    import pyarrow as pa

    for index, field in enumerate(batch.schema):
        if pa.types.is_float32(field.type):  # Widened directly, the gold answer 0.1 would be 0.10000000149.
            batch = batch.set_column(index, field.name, batch.column(index).cast(pa.string()).cast(pa.float64()))
    return list(batch.to_pylist())
