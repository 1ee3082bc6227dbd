"""The conversion of any source to records, or to another tool's format, one row at a time."""

import gzip
import json
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import IO

from mshep_rl.data.files import json_line
from mshep_rl.data.formats import WRITABLE_FORMATS
from mshep_rl.data.formats.base import WritableFormat
from mshep_rl.data.options import Reading
from mshep_rl.data.readers import Reader, Seen
from mshep_rl.data.sources import DELIMITERS, PARQUET, WORKBOOKS, files_under, format_suffix, local_file
from mshep_rl.errors import ConfigError, DataError
from mshep_rl.records import Problem, Row, Solution
from mshep_rl.runtime.files import atomic_write
from mshep_rl.tasks import Task

_PARQUET_BATCH = 2048
_PARQUET_BATCH_BYTES = 32 * 2**20


def convert(
    source: str,
    out: Path,
    to: str = "records",
    reading: Reading | None = None,
    *,
    task: Task | None = None,
    need_answers: bool = False,
) -> dict[str, str | int]:
    """Writes a source in the format `to`, and returns the counts of what was read and written.

    `task` gives OpenRLHF's prompts their template.
    """
    check_out_file(out, source)
    suffix = format_suffix(out)
    gzipped = out.name.lower().endswith(".gz")
    if suffix in (*DELIMITERS, *WORKBOOKS) or (suffix in PARQUET and gzipped):
        raise ConfigError(f"{out}: the output can be .jsonl, .json, either with .gz, or .parquet")
    target = WRITABLE_FORMATS[to]
    reader = Reader(source, "either", reading, need_answers=need_answers or target.prompts_only)
    counts: Counter[str] = Counter()
    with closing(Seen()) as prompts, atomic_write(out) as partial:
        lines = _lines(reader, target, task, prompts, counts)
        if suffix in PARQUET:
            write_parquet(partial, lines, out)
        else:
            opener = gzip.open if gzipped else open
            with opener(partial, "wb") as file:
                file.writelines(_as_json_list(lines) if suffix == ".json" else lines)
    shown = ["written", "no_gold_answer"]
    shown += ["merged_candidates"] if target.prompts_only else ["steps", "labels"]
    formats = ", ".join(each.name for each in reader.formats)
    return {"format": formats, "rows": reader.rows, "skipped": reader.skipped, **{key: counts[key] for key in shown}}


def check_out_file(out: Path, source: str) -> None:
    """Refuses an output that is not a regular file, or that would overwrite a file of the source."""
    if not out.exists():
        return
    if not out.is_file():
        raise ConfigError(f"{out} is a folder" if out.is_dir() else f"{out} is not a regular file")
    path = local_file(source)
    if path and any(map(out.samefile, files_under(path))):
        raise ConfigError(f"{out} is the input: write to another file")


def _lines(
    reader: Reader, target: WritableFormat, task: Task | None, prompts: Seen, counts: Counter[str]
) -> Iterator[bytes]:
    """Yields each row to write as a line of JSON, and adds it to `counts`."""

    def with_line(record: Problem) -> tuple[Problem, bytes]:
        return record, json_line(target.write(record, task)).encode()

    for record, line in reader.each(with_line):
        if target.prompts_only and not prompts.add(json.dumps([record.problem, record.answer])):
            counts["merged_candidates"] += 1
            continue
        counts["written"] += 1
        counts["no_gold_answer"] += record.answer is None
        if isinstance(record, Solution):
            counts["steps"] += len(record.steps)
            counts["labels"] += len(record.labels or ())
        yield line


def _as_json_list(lines: Iterable[bytes]) -> Iterator[bytes]:
    for index, line in enumerate(lines):
        yield (b",\n" if index else b"[\n") + line.rstrip()
    yield b"\n]\n"


def write_parquet(path: Path, lines: Iterable[bytes], out: Path) -> None:
    """Writes the rows to `path`, which will become `out`. It takes two passes, as any row may bring a new column."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    with tempfile.TemporaryFile(dir=path.parent) as spool:
        spool.writelines(lines)
        try:
            schema = pa.schema([])
            for rows in _batches(spool):
                schema = pa.unify_schemas([schema, pa.schema(pa.array(rows).type)], promote_options="permissive")
            with pq.ParquetWriter(path, schema) as writer:
                for rows in _batches(spool):
                    writer.write_table(pa.Table.from_pylist(rows, schema))
        except (pa.ArrowException, OverflowError) as error:
            raise DataError(f"{out}: Parquet needs one type for each field ({error}). Write .jsonl instead") from None


def _batches(spool: IO[bytes]) -> Iterator[list[Row]]:
    spool.seek(0)
    rows, size = [], 0
    for line in spool:
        rows.append(json.loads(line))
        size += len(line)
        if len(rows) == _PARQUET_BATCH or size >= _PARQUET_BATCH_BYTES:
            yield rows
            rows, size = [], 0
    if rows:
        yield rows
