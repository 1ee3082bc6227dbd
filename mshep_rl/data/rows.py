"""The parsing of JSON Lines, JSON, CSV, Parquet and Arrow files into rows."""

import csv
import gzip
import json
import re
import zlib
from collections import Counter
from collections.abc import Iterator
from itertools import count, tee
from pathlib import Path
from typing import IO, TYPE_CHECKING

from mshep_rl.data import limits
from mshep_rl.errors import DataError
from mshep_rl.records import Row

if TYPE_CHECKING:
    from pyarrow import RecordBatch, Table

Rows = Iterator[tuple[str, object]]
"""Each row, after its place for messages. One that cannot be parsed comes as a ValueError, if reading can go on."""

DELIMITERS = {".csv": ",", ".tsv": "\t"}
PARQUET = (".parquet", ".pq")
_PARQUET_BATCH = 128
_GOLD_COLUMN = re.compile("answer|gold|truth|target|^label$", re.IGNORECASE)


def format_suffix(path: Path) -> str:
    """Returns the ending that names a file's format, which comes before any `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_rows(path: Path, delimiter: str | None = None) -> Rows:
    """Yields a file's rows. Its name's ending says what kind of file it is, and an unknown one means JSON."""
    suffix = format_suffix(path)
    try:
        if suffix in PARQUET:
            yield from _parquet_rows(path)
            return
        if suffix == ".arrow":
            yield from _arrow_file_rows(path)
            return
        opener = gzip.open if path.name.lower().endswith(".gz") else open
        # Bytes that are not UTF-8 are let through here, so that `_check_line` can refuse them by their line.
        with opener(path, "rt", encoding="utf-8-sig", errors="surrogateescape") as file:
            if delimiter or suffix in DELIMITERS:
                yield from _table_rows(file, path, delimiter)
            else:
                yield from _json_rows(file, path, suffix)
    except (OSError, EOFError, zlib.error) as error:
        raise DataError(f"{path}: {getattr(error, 'strerror', None) or error}") from error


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
    if line.startswith("[") or line == "{":
        return True
    return suffix == ".json" and line.startswith("{") and not line.endswith("}")


def _document_rows(start: str, file: IO[str], path: Path, number: int) -> Rows:
    """Yields the rows of a JSON document, which is a list of rows or one row. Its first line is `start`."""
    what = "a JSON file, unlike JSON Lines, is read whole, and this one"
    if path.stat().st_size > limits.JSON_SIZE:
        raise DataError(f"{path}: {what} is past the limit of {limits.JSON_SIZE:,} bytes")
    text = _check_line(start + file.read(limits.JSON_SIZE), path, number, limits.JSON_SIZE, what)
    try:
        document = _DECODER.decode(text)
    except json.JSONDecodeError as error:
        raise DataError(f"{path}, line {number + error.lineno - 1}: {_explain_json_error(error)}") from None
    except (ValueError, RecursionError) as error:
        raise DataError(f"{path}: {_explain_json_error(error)}") from None
    del text
    for index, row in enumerate(document if isinstance(document, list) else [document], 1):
        yield f"{path}, row {index}", row


def _explain_json_error(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"not JSON Lines or a JSON list ({error.msg.removesuffix(' at')} at column {error.colno})"
    return "the JSON is nested too deeply" if isinstance(error, RecursionError) else str(error)


def _object_with_unique_keys(pairs: list[tuple[str, object]]) -> Row:
    """Builds a row, and refuses a key that is given twice, of which `dict` would silently keep the last value."""
    row = dict(pairs)
    if len(row) != len(pairs):
        repeated, _ = Counter(key for key, _ in pairs).most_common(1)[0]
        raise ValueError(f"the key `{repeated}` is given twice")
    return row


_DECODER = json.JSONDecoder(object_pairs_hook=_object_with_unique_keys)


def _table_rows(file: IO[str], path: Path, delimiter: str | None) -> Rows:
    """Yields the rows of a CSV file. Cells stay text, since `007` and `1/2` are answers, not a number and a date."""
    csv.field_size_limit(max(csv.field_size_limit(), limits.ROW_SIZE))
    lines: Iterator[str] = (_check_line(line, path, number, limits.ROW_SIZE) for number, line in _lines(file))
    if delimiter is None:
        lines, ahead = tee(lines)
        delimiter = _delimiter_of(next((line for line in ahead if line.strip()), ""), path)
        del ahead  # It would keep every line that the reader has passed.
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != " ", strict=True)
    header: list[str] = []
    while True:
        place = f"{path}, line {reader.line_num + 1}"
        try:
            cells = next(reader, None)
        except csv.Error as error:
            raise DataError(f"{place}: not valid CSV with {delimiter!r} between cells ({error})") from None
        if cells is None:
            return
        if not any(cell.strip() for cell in cells):
            continue
        if not header:
            header = [cell.strip() for cell in cells]
            continue
        try:
            row: object = _table_row(header, cells, delimiter)
        except ValueError as error:
            row = error
        yield place, row


def _delimiter_of(header: str, path: Path) -> str:
    """Returns the delimiter that the header uses most. In many countries, a `.csv` file has semicolons or tabs."""
    if ".tsv" in path.name.lower():
        return "\t"
    return max(",;\t", key=re.sub(r'"[^"]*"', "", header).count)


def _table_row(header: list[str], cells: list[str], delimiter: str) -> Row:
    """Returns a line's cells under the header's names, and refuses a line that may have been split wrongly."""
    if len(header) == 1 or len(cells) != len(header):
        mismatch = f"the row has {len(cells)} cells under the header {header!r:.200}"
        other = next((mark for mark in ";\t|," if mark in header[0] and mark != delimiter), None)
        if other:
            raise ValueError(f"{mismatch}. For {other!r} between cells, use `mshep convert --delimiter`")
        if len(cells) != len(header):
            raise ValueError(
                f"{mismatch}. The first line must name the columns, and a cell that holds {delimiter!r} needs quotes"
            )
    if [cell.strip() for cell in cells] == header:
        raise ValueError("the header is repeated here")
    if delimiter == ";":
        _refuse_decimal_commas(header, cells)
    # A spreadsheet leaves columns with neither a name nor a value.
    pairs = zip(count(1), header, cells)
    return _object_with_unique_keys(
        [(name or f"column_{number}", cell) for number, name, cell in pairs if name or cell]
    )


def _refuse_decimal_commas(header: list[str], cells: list[str]) -> None:
    """Refuses a gold answer such as `0,5`, which the grader would take for a list."""
    for name, cell in zip(header, cells, strict=True):
        if _GOLD_COLUMN.search(name) and re.fullmatch(r"[-$€ ]*[\d.]+,\d+[^\d,]*", cell):
            raise ValueError(f"`{name}` is {cell}, which may have a decimal comma: write a point, or a space after it")


def _parquet_rows(path: Path) -> Rows:
    import pyarrow as pa
    import pyarrow.parquet as pq

    number = 0
    try:
        # With a buffer, a row group is read page by page. Many files are a single group.
        with path.open("rb") as file, pq.ParquetFile(file, buffer_size=2**20, pre_buffer=False) as table:
            _object_with_unique_keys([(name, None) for name in table.schema_arrow.names])
            for batch in table.iter_batches(_PARQUET_BATCH, use_threads=False):
                if batch.nbytes > limits.ROW_SIZE:
                    for index in range(len(batch)):
                        size = batch.slice(index, 1).nbytes
                        limits.check(size, limits.ROW_SIZE, f"row {number + index + 1}", "bytes")
                for row in arrow_rows(batch):
                    number += 1
                    yield f"{path}, row {number}", row
    except pa.ArrowException as error:
        place = f"{path}, after row {number}" if number else path
        raise DataError(f"{place}: not valid Parquet ({error})") from None
    except ValueError as error:
        raise DataError(f"{path}: {error}") from None


def _arrow_file_rows(path: Path) -> Rows:
    """Yields the rows of a file in Arrow's streaming format, which `datasets` saves."""
    import pyarrow as pa

    try:
        with pa.memory_map(str(path)) as file:
            rows = (row for batch in pa.ipc.open_stream(file) for row in arrow_rows(batch))
            yield from ((f"{path}, row {number}", row) for number, row in enumerate(rows, 1))
    except pa.ArrowException as error:
        raise DataError(f"{path}: not valid Arrow, as `save_to_disk` writes it ({error})") from None


def arrow_rows(batch: "RecordBatch | Table") -> list[Row]:
    """Converts a batch of Arrow rows to Python's values."""
    import pyarrow as pa

    for index, field in enumerate(batch.schema):
        if pa.types.is_float32(field.type):  # Widened directly, the gold answer 0.1 would be 0.10000000149.
            batch = batch.set_column(index, field.name, batch.column(index).cast(pa.string()).cast(pa.float64()))
    return list(batch.to_pylist())
