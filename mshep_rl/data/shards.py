"""The files that a source names: one file, a folder of shards, a folder from `save_to_disk`, or a glob."""

import glob
import json
import logging
import re
from pathlib import Path

from mshep_rl.data.digests import visible_files
from mshep_rl.data.rows import format_suffix
from mshep_rl.errors import DataError

logger = logging.getLogger(__name__)

_SUFFIXES = (".jsonl", ".json", ".parquet", ".pq", ".arrow", ".csv", ".tsv")
_NOT_DATA = ("dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json")
_SPLIT = re.compile(r"(?<![a-z])(train|test|val|dev|eval)(?:ing|id|idation|uation)?(?:set|data)?(?![a-z])")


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


def shards_of(path: Path) -> list[Path]:
    """Returns the files to read, in order. A folder must hold one split in one format, so that none is mixed in."""
    if not path.is_dir():
        files = files_under(path) or [path]
        if not path.exists() and files != [path] and (gap := _gap(files)):  # A glob may be meant to take only some.
            logger.warning("%s.", gap)
        return files
    if (state := path / "state.json").is_file():  # Its other Arrow files are caches.
        try:
            return [path / entry["filename"] for entry in json.loads(state.read_bytes())["_data_files"]]
        except (ValueError, KeyError, TypeError):
            raise DataError(f"{state} does not list the data files, as `save_to_disk` does") from None
    if not (files := files_under(path)):
        raise DataError(f"{path} is a folder with no data file ({', '.join(_SUFFIXES)})")
    if len(saved := sorted(path.glob("*/state.json"))) == 1:
        return shards_of(saved[0].parent)
    kinds = {(format_suffix(file), *_SPLIT.findall(str(file.relative_to(path)).lower())): file for file in files}
    firsts = [file for file in files if file.name == files[0].name]  # As in the hub's folder for each subset.
    if saved or len(kinds) > 1 or len(firsts) > 1:
        examples = [file.parent for file in saved] or (firsts if len(firsts) > 1 else list(kinds.values()))
        raise DataError(
            f"{path} holds more than one split, subset or format, such as {examples[0]} and {examples[1]}. "
            f"Name one of its folders, or give a glob in quotes, such as '{path}/**/train*'"
        )
    if gap := _gap(files):
        raise DataError(gap)
    return files


def _gap(files: list[Path]) -> str | None:
    """A download that was cut short leaves fewer shards than their names count."""
    if (total := re.search(r"\d-of-(\d+)", files[0].name)) and len(files) < int(total[1]):
        return f"{files[0].parent} gives only {len(files)} of its {int(total[1])} shards"
    return None
