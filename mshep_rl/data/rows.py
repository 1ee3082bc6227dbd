"""Rows out of JSON Lines, JSON, CSV, Parquet and Arrow files, each with its place, for messages."""

import csv
import gzip
import json
import re
import zlib
from collections import Counter
from collections.abc import Iterator
from itertools import count, tee
from pathlib import Path
from typing import IO, Any

from mshep_rl.data import limits
from mshep_rl.errors import DataError

Rows = Iterator[tuple[str, Any]]
"""A row that could not be parsed comes as a ValueError, if the rows after it can still be found."""

DELIMITERS = {".csv": ",", ".tsv": "\t"}
PARQUET = (".parquet", ".pq")
_PARQUET_BATCH = 128
_GOLD_COLUMN = re.compile("answer|gold|truth|target|^label$", re.IGNORECASE)


def format_suffix(path: Path) -> str:
    """Returns the ending that names a file's format, which comes before any `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_rows(path: Path, delimiter: str | None = None) -> Rows:
    """The name's ending says what kind of file it is. Any other ending is JSON or JSON Lines."""
    name = path.name.lower()
    suffix = format_suffix(path)
    try:
        if suffix in PARQUET:
            yield from _parquet_rows(path)
            return
        if suffix == ".arrow":
            yield from _arrow_file_rows(path)
            return
        # Bytes that are not UTF-8 are let through here, so that `_check_line` can refuse them by their line.
        with (gzip.open if name.endswith(".gz") else open)(
            path, "rt", encoding="utf-8-sig", errors="surrogateescape"
        ) as file:
            if delimiter or suffix in DELIMITERS:
                yield from _table_rows(file, path, delimiter)
            else:
                yield from _json_rows(file, path, suffix)
    except (OSError, EOFError, zlib.error) as error:
        raise DataError(f"{path}: {getattr(error, 'strerror', None) or error}") from error


def _lines(file: IO[str]) -> Iterator[tuple[int, str]]:
    """Never holds more of a line than it takes to refuse it."""
    return enumerate(iter(lambda: file.readline(limits.ROW_SIZE + 1), ""), 1)


def _check_line(text: str, path: Path, number: int, limit: int, what: str = "the row") -> str:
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
        if not (text := line.strip()):
            continue
        if first and (text[0] == "[" or text == "{" or (suffix == ".json" and text[0] == "{" and text[-1] != "}")):
            yield from _document_rows(line, file, path, number)
            return
        first = False
        if text := _check_line(line, path, number, limits.ROW_SIZE).strip():
            try:
                row = _DECODER.decode(text)
            except (ValueError, RecursionError) as error:
                row = ValueError(_not_json(error))
            yield f"{path}, line {number}", row


def _document_rows(start: str, file: IO[str], path: Path, number: int) -> Rows:
    """One list of rows, or one row over many lines."""
    what = "a JSON file, unlike JSON Lines, is read whole, and this one"
    if path.stat().st_size > limits.JSON_SIZE:
        raise DataError(f"{path}: {what} is past the limit of {limits.JSON_SIZE:,} bytes")
    text = _check_line(start + file.read(limits.JSON_SIZE), path, number, limits.JSON_SIZE, what)
    try:
        document = _DECODER.decode(text)
    except json.JSONDecodeError as error:
        raise DataError(f"{path}, line {number + error.lineno - 1}: {_not_json(error)}") from None
    except (ValueError, RecursionError) as error:
        raise DataError(f"{path}: {_not_json(error)}") from None
    del text
    for index, row in enumerate(document if isinstance(document, list) else [document], 1):
        yield f"{path}, row {index}", row


def _not_json(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"not JSON Lines or a JSON list ({error.msg.removesuffix(' at')} at column {error.colno})"
    return "the JSON is nested too deeply" if isinstance(error, RecursionError) else str(error)


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """`dict` would keep the last of two values, and say nothing."""
    row = dict(pairs)
    if len(row) != len(pairs):
        raise ValueError(f"the key `{Counter(key for key, _ in pairs).most_common(1)[0][0]}` is given twice")
    return row


_DECODER = json.JSONDecoder(object_pairs_hook=_unique)


def _table_rows(file: IO[str], path: Path, delimiter: str | None) -> Rows:
    """Cells stay text: `007` and `1/2` are answers, not a number and a date."""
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
            row: Any = _table_row(header, cells, delimiter)
        except ValueError as error:
            row = error
        yield place, row


def _delimiter_of(header: str, path: Path) -> str:
    """Spreadsheets in many countries write semicolons or tabs into a file that they call `.csv`."""
    if ".tsv" in path.name.lower():
        return "\t"
    return max(",;\t", key=re.sub(r'"[^"]*"', "", header).count)


def _table_row(header: list[str], cells: list[str], delimiter: str) -> dict[str, str]:
    if len(header) == 1 or len(cells) != len(header):
        other = next((mark for mark in ";\t|," if mark in header[0] and mark != delimiter), None)
        if other or len(cells) != len(header):
            mend = (
                f"For {other!r} between cells, use `mshep convert --delimiter`"
                if other
                else f"The first line must name the columns, and a cell that holds {delimiter!r} needs quotes"
            )
            raise ValueError(f"the row has {len(cells)} cells under the header {header!r:.200}. {mend}")
    if [cell.strip() for cell in cells] == header:
        raise ValueError("the header is repeated here")
    for name, cell in zip(header, cells, strict=True) if delimiter == ";" else ():
        if _GOLD_COLUMN.search(name) and re.fullmatch(r"[-$€ ]*[\d.]+,\d+[^\d,]*", cell):
            raise ValueError(f"`{name}` is {cell}, which may have a decimal comma: write a point, or a space after it")
    # A spreadsheet leaves columns with neither a name nor a value.
    pairs = zip(count(1), header, cells)
    return _unique([(name or f"column_{number}", cell) for number, name, cell in pairs if name or cell])


def _parquet_rows(path: Path) -> Rows:
    import pyarrow as pa
    import pyarrow.parquet as pq

    number = 0
    try:
        # With a buffer, a row group is read page by page. Many files are a single group.
        with path.open("rb") as file, pq.ParquetFile(file, buffer_size=2**20, pre_buffer=False) as table:
            _unique([(name, None) for name in table.schema_arrow.names])
            for batch in table.iter_batches(_PARQUET_BATCH, use_threads=False):
                if batch.nbytes > limits.ROW_SIZE:
                    for index in range(len(batch)):
                        limits.check(
                            batch.slice(index, 1).nbytes, limits.ROW_SIZE, f"row {number + index + 1}", "bytes"
                        )
                for row in arrow_rows(batch):
                    number += 1
                    yield f"{path}, row {number}", row
    except pa.ArrowException as error:
        raise DataError(f"{path}{f', after row {number}' if number else ''}: not valid Parquet ({error})") from None
    except ValueError as error:
        raise DataError(f"{path}: {error}") from None


def _arrow_file_rows(path: Path) -> Rows:
    """`datasets` saves Arrow's streaming format."""
    import pyarrow as pa

    try:
        with pa.memory_map(str(path)) as file:
            rows = (row for batch in pa.ipc.open_stream(file) for row in arrow_rows(batch))
            yield from ((f"{path}, row {number}", row) for number, row in enumerate(rows, 1))
    except pa.ArrowException as error:
        raise DataError(f"{path}: not valid Arrow, as `save_to_disk` writes it ({error})") from None


def arrow_rows(batch: Any) -> list[dict[str, Any]]:
    import pyarrow as pa

    for index, field in enumerate(batch.schema):
        if pa.types.is_float32(field.type):  # Widened directly, the gold answer 0.1 would be 0.10000000149.
            batch = batch.set_column(index, field.name, batch.column(index).cast(pa.string()).cast(pa.float64()))
    return list(batch.to_pylist())
