"""Reading and writing records. Every command and stage reads its problems and solutions through this package.

A source becomes records in four steps:

- `sources` finds the files, or the data set, that a source names.
- `rows` parses each file into rows.
- `formats` recognises each row's format, and gives it the fields of a record.
- `readers` validates the records, and reports the bad rows.

`options` holds what a user may say about a source, and `limits` how large a source may be. `files` writes a whole file,
`resumable` and `journal` write one that grows as the work goes on, and `convert` writes other tools' formats.
`digests` identifies files by their content, and `held_out` keeps test problems apart from training problems.
"""

from mshep_rl.data.files import write_json, write_jsonl, write_records, write_text
from mshep_rl.data.options import Columns, Reading
from mshep_rl.data.readers import iter_problems, iter_solutions, read_problems, read_solutions
from mshep_rl.data.sources import local_file

__all__ = [
    "Columns",
    "Reading",
    "iter_problems",
    "iter_solutions",
    "local_file",
    "read_problems",
    "read_solutions",
    "write_json",
    "write_jsonl",
    "write_records",
    "write_text",
]
