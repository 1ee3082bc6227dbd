"""Any source to records or to a peer's format, one row at a time."""

import gzip
import json
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import IO, Any, Literal

from mshep_rl.data import exports
from mshep_rl.data.files import json_line
from mshep_rl.data.options import Reading
from mshep_rl.data.readers import Reader
from mshep_rl.data.rows import DELIMITERS, PARQUET, format_suffix
from mshep_rl.data.seen import Seen
from mshep_rl.data.shards import files_under
from mshep_rl.data.sources import local_file
from mshep_rl.errors import ConfigError, DataError
from mshep_rl.records import Problem, Solution
from mshep_rl.runtime.atomic import atomic_write
from mshep_rl.tasks import Task

Target = Literal["records", "math-shepherd", "trl", "openrlhf"]

_PARQUET_BATCH = 2048
_PARQUET_BATCH_BYTES = 32 * 2**20


def convert(
    source: str,
    out: Path,
    to: Target = "records",
    reading: Reading | None = None,
    *,
    task: Task | None = None,
    need_answers: bool = False,
) -> dict[str, Any]:
    """Returns what was read and written. `task` gives OpenRLHF's prompts their template."""
    check_out_file(out, source)
    name = out.name.lower()
    suffix = format_suffix(out)
    if suffix in (*DELIMITERS, ".xlsx") or (suffix in PARQUET and name.endswith(".gz")):
        raise ConfigError(f"{out}: the output can be .jsonl, .json, either with .gz, or .parquet")
    reader = Reader(source, "either", reading, need_answers=need_answers or to == "openrlhf")
    counts: Counter[str] = Counter()

    def render(record: Problem) -> tuple[Problem, bytes]:
        if to == "openrlhf":
            row = exports.to_openrlhf(record, task.fill(record.problem) if task else record.problem)
        else:
            row = {"records": Problem.row, "trl": exports.to_trl, "math-shepherd": exports.to_math_shepherd}[to](record)
        return record, json_line(row).encode()

    def lines(prompts: Seen) -> Iterator[bytes]:
        for record, line in reader.each(render):
            if to == "openrlhf":
                if not prompts.add(json.dumps([record.problem, record.answer])):
                    counts["merged_candidates"] += 1
                    continue
            elif isinstance(record, Solution):
                counts["steps"] += len(record.steps)
                counts["labels"] += len(record.labels or ())
            counts["written"] += 1
            counts["no_gold_answer"] += record.answer is None
            yield line

    with closing(Seen()) as prompts, atomic_write(out) as partial:
        if suffix in PARQUET:
            _write_parquet(partial, lines(prompts), out)
        else:
            with (gzip.open if name.endswith(".gz") else open)(partial, "wb") as file:
                file.writelines(_as_list(lines(prompts)) if suffix == ".json" else lines(prompts))
    keys = ("written", "no_gold_answer", *(("merged_candidates",) if to == "openrlhf" else ("steps", "labels")))
    figures = {"format": ", ".join(reader.formats), "rows": reader.rows, "skipped": reader.skipped}
    return figures | {key: counts[key] for key in keys}


def check_out_file(out: Path, source: str) -> None:
    """Before the work, so that neither its result nor its input is lost."""
    if out.exists() and not out.is_file():
        raise ConfigError(f"{out} is a folder" if out.is_dir() else f"{out} is not a regular file")
    if (path := local_file(source)) and out.exists() and any(map(out.samefile, files_under(path))):
        raise ConfigError(f"{out} is the input: write to another file")


def _as_list(lines: Iterable[bytes]) -> Iterator[bytes]:
    for index, line in enumerate(lines):
        yield (b",\n" if index else b"[\n") + line.rstrip()
    yield b"\n]\n"


def _write_parquet(path: Path, lines: Iterable[bytes], out: Path) -> None:
    """In two passes, since a column may first appear, or first hold a value, in the last row."""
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


def _batches(spool: IO[bytes]) -> Iterator[list[Any]]:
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
