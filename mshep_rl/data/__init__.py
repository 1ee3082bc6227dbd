"""Reading and writing records. Every command and stage reads its problems and solutions through this package.

`sources` turns a source into rows, `formats` gives each row the fields of a record, and `readers` validates those and
reports the bad rows. `files` writes a whole file, `resumable` one that grows as the work goes on, and `convert` the
formats of other tools.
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
